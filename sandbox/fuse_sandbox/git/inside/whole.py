"""Runs a git command whole or not at all, in a work tree of which some part is read-only.

Git carries on when it cannot write a file, and records the file as written. The next commit would
then revert it. So this notes the state before, and goes back to it if git met such a file.
"""

import json
import os
import re
import resource
import select
import shutil
import stat
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

_HERE = Path(__file__).parent
_GIT = str(_HERE / "real/git")
_BLOCKED = re.compile(
    rb"^(?:error|fatal|warning): (?!unable to rmdir).*: "
    rb"(?:Read-only file system|Device or resource busy|Invalid cross-device link)$"
    # All that `git apply` and `git am` say when they could not make a file's folder.
    rb"|^error: unable to stat newly created file .*: No such file or directory$",
    re.MULTILINE,
)
# In the git directory: what only grows, or is mounted.
_NOT_SAVED = ("objects", "lfs", "hooks", "worktrees", "modules")
# Nested calls of git are a part of this one. Its messages are read, so they must be in English.
_VARIABLES = {"FUSE_GIT": "whole", "LANGUAGE": "C"}
_CHILD_SECONDS = 10


class Saved:
    """The state before a command: the git directory, and the modified and untracked files."""

    def __init__(self, git_dir: Path, writable: Path, copy: Path, with_ignored: bool) -> None:
        self._git_dir, self._writable, self._copy = git_dir, writable, copy
        self._state = _state(git_dir)
        for name in self._state:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(git_dir / name, copy / name, follow_symlinks=False)
        self._with_ignored = with_ignored
        self._tracked = self._list("--cached")
        self._folders = self._list("--others", "--directory")
        # Git replaces a file and never rewrites it, so an open descriptor keeps the old content.
        self._files: dict[str, int | str | None] = {}
        for name in self._list("--modified") | self._untracked():
            with suppress(PermissionError):
                self._files[name] = _hold(writable / name)

    def restore(self) -> None:
        made = (self._list("--cached") | self._untracked()) - self._tracked - self._files.keys()
        self._restore_git_dir()
        for name in made:
            with suppress(OSError):
                (self._writable / name).unlink()
                os.removedirs((self._writable / name).parent)
        stale = self._list("--modified") - self._files.keys()
        self._git("checkout-index", "-fuqz", "--stdin", names=stale)
        for name, held in self._files.items():
            with suppress(OSError):
                _put_back(self._writable / name, held)
        # Git may have been stopped between making a folder and writing its first file.
        new = self._list("--others", "--directory") - self._folders
        for name in (name for name in new if name.endswith("/")):
            for folder, _, _ in os.walk(self._writable / name, topdown=False):
                with suppress(OSError):
                    os.rmdir(folder)
        for name in self._folders:
            if name.endswith("/"):
                with suppress(OSError):
                    (self._writable / name).mkdir(parents=True)

    def _restore_git_dir(self) -> None:
        """File by file, as a sync for another command may read it at any moment."""
        now = _state(self._git_dir)
        for name in now.keys() - self._state.keys():
            (self._git_dir / name).unlink()
        for name, stamp in self._state.items():
            if now.get(name) != stamp:
                target = self._git_dir / name
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(self._copy / name, f"{target}.lock", follow_symlinks=False)
                os.replace(f"{target}.lock", target)
        # To git, an empty one still means that the operation is under way.
        for name in ("rebase-merge", "rebase-apply", "sequencer"):
            if not (self._copy / name).exists():
                shutil.rmtree(self._git_dir / name, ignore_errors=True)

    def _untracked(self) -> set[str]:
        if self._with_ignored:
            return self._list("--others")
        # A checkout may overwrite an ignored file. Whole ignored folders are too large to hold.
        ignored = self._list("--others", "--ignored", "--exclude-standard", "--directory")
        return self._list("--others", "--exclude-standard") | ignored

    def _list(self, *options: str) -> set[str]:
        return set(os.fsdecode(self._git("ls-files", "-z", *options)).split("\0")[:-1])

    def _git(self, *words: str, names: set[str] | None = None) -> bytes:
        own = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
        return subprocess.run(
            [_GIT, "-c", f"core.hooksPath={os.devnull}", *words],
            input=b"".join(os.fsencode(name) + b"\0" for name in names or ()),
            capture_output=True,
            cwd=self._writable,
            env={name: value for name, value in os.environ.items() if name not in own},
        ).stdout


def _state(git_dir: Path) -> dict[str, tuple[int, int, int]]:
    """Each file of the git directory, with what shows a change to it."""
    found = {}
    for parent, folders, files in os.walk(git_dir):
        if parent == str(git_dir):
            folders[:] = set(folders).difference(_NOT_SAVED)
        for path in (Path(parent, name) for name in files):
            status = path.lstat()
            found[str(path.relative_to(git_dir))] = (
                status.st_ino,
                status.st_size,
                status.st_ctime_ns,
            )
    return found


def _hold(path: Path) -> int | str | None:
    """A descriptor, a symlink's destination, "" for anything else, or None if it is absent."""
    try:
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            return os.readlink(path)
        return os.open(path, os.O_RDONLY) if stat.S_ISREG(mode) else ""
    except (FileNotFoundError, NotADirectoryError):
        return None


def _put_back(path: Path, held: int | str | None) -> None:
    if held is None:
        path.unlink(missing_ok=True)
    elif isinstance(held, str):
        if held and not (path.is_symlink() and os.readlink(path) == held):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.symlink_to(held)
    elif not (os.path.lexists(path) and os.path.samestat(path.lstat(), os.fstat(held))):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        shutil.copy2(f"/proc/self/fd/{held}", path)


def _run_until_blocked(arguments: list[str]) -> int | None:
    """None if git met a file that it cannot change. It is stopped at the first."""
    errors, blocked = b"", False
    with subprocess.Popen([_GIT, *arguments], stderr=subprocess.PIPE, close_fds=False) as git:
        assert git.stderr
        while True:
            ended = git.poll() is not None
            # A stopped git's child must end first. A hook's daemon may never close the pipe.
            seconds = _CHILD_SECONDS if blocked else 0 if ended else 0.1
            ready = select.select([git.stderr], [], [], seconds)[0]
            if ready and (chunk := os.read(git.stderr.fileno(), 1 << 16)):
                if not blocked:
                    errors = errors[errors.rfind(b"\n") + 1 :] + chunk
                    if found := _BLOCKED.search(errors):
                        blocked, chunk = True, found[0] + b"\n"
                        git.terminate()
                    with suppress(OSError):
                        os.write(2, chunk)
            elif ready or ended:
                break
    return None if blocked else git.returncode


def _cleans_outside(before: list[str], after: list[str], writable: Path) -> bool:
    """`git clean` can say what it would do, and what it removes may be too much to hold."""
    loud = [re.sub(r"^(-[a-z]*)q", r"\1f", word) for word in after if word != "--quiet"]
    words = [_GIT, *before, "-c", "core.quotePath=false", "clean", "-n", *loud]
    listing = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True).stdout
    top, prefix = _ask(before, "--show-toplevel", "--show-prefix")
    names = re.findall(r'^Would remove "?(.*)', os.fsdecode(listing), re.MULTILINE)
    return any(
        not Path(os.path.normpath(Path(top, prefix, name))).is_relative_to(writable)
        for name in names
    )


def _applies_outside(before: list[str], after: list[str], writable: Path) -> bool:
    """`git apply` passes over a file whose folder it cannot make, and reports success."""
    reports = {"--check", "--stat", "--numstat", "--summary"}
    if "--cached" in after or ("--apply" not in after and reports.intersection(after)):
        return False
    top, prefix = _ask(before, "--show-toplevel", "--show-prefix")
    with tempfile.TemporaryFile() as patch:
        if "-" in after or not any(os.path.exists(Path(top, prefix, word)) for word in after):
            # Git must read it a second time.
            shutil.copyfileobj(sys.stdin.buffer, patch)
            os.dup2(patch.fileno(), 0)
        patch.seek(0)
        words = [_GIT, *before, "apply", "--numstat", "-z", *(w for w in after if w != "--apply")]
        listing = subprocess.run(words, stdin=patch, capture_output=True).stdout
        os.lseek(patch.fileno(), 0, os.SEEK_SET)
    names = (line.split("\t", 2)[-1] for line in os.fsdecode(listing).split("\0") if line)
    return any(not Path(top, name).is_relative_to(writable) for name in names)


def _ask(before: list[str], *options: str) -> list[str]:
    done = subprocess.run([_GIT, *before, "rev-parse", *options], capture_output=True)
    return (os.fsdecode(done.stdout).split("\n") + [""] * len(options))[: len(options)]


def run(before: list[str], verb: str, after: list[str]) -> int | None:
    """Git's exit code, or None if the command is yet to run and needs no care."""
    top, git_dir = _ask(before, "--show-toplevel", "--absolute-git-dir")
    limits = json.loads((_HERE / "partly-read-only.json").read_bytes()).get(top)
    if limits is None:
        return None
    os.environ.update(_VARIABLES)
    writable = Path(limits["writable"])
    refusal = f"fuse: git {verb} was refused, and nothing has changed. {limits['reason']}"
    if verb == "clean":
        if {"-n", "--dry-run"}.isdisjoint(after) and _cleans_outside(before, after, writable):
            sys.exit(refusal)
        return None
    if verb == "apply" and _applies_outside(before, after, writable):
        sys.exit(refusal)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with_ignored = verb == "stash" and any(re.fullmatch(r"--all|-\w*a\w*", w) for w in after)
    with tempfile.TemporaryDirectory(prefix="fuse-git-") as copy:
        try:
            saved = Saved(Path(git_dir), writable, Path(copy), with_ignored)
        except OSError as error:
            sys.exit(f"{refusal} The state to go back to could not be kept: {error.strerror}.")
        code = _run_until_blocked([*before, verb, *after])
        if code is None:
            saved.restore()
            sys.exit(refusal)
    return code
