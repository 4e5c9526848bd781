"""Holds protected paths in place while one sandbox lives.

A mount needs something to sit on, so an absent path gets an empty placeholder. Every sandbox that
uses one holds a shared lock on it, and the last to leave removes it, unless the user has filled it.
"""

import fcntl
import os
import secrets
import shutil
import stat
from contextlib import closing, suppress
from pathlib import Path

from fuse_sandbox.git import GitError
from fuse_sandbox.git.folder import Folder
from fuse_sandbox.git.layout import Layout
from fuse_sandbox.git.protected import Protected
from fuse_sandbox.git.transaction import turn
from fuse_sandbox.spec import Mount

# A placeholder is known by this modification time, in 2001. It survives a crash, but not a write.
_MARK_NS = 1_000_000_002 * 10**9
_IGNORED = "# fuse's placeholder, while a task runs\n{}\n"


class Pins:
    def __init__(self, wanted: Protected, layout: Layout | None, home: Path) -> None:
        self.wanted, self._layout = wanted, layout
        self.notes = [
            f"core.hooksPath names all of {root}, so a command can add a hook there that the "
            "user's git will run. Keep the hooks in a folder of their own."
            for root in wanted.roots
        ]
        self.mounts: list[Mount] = []
        # For the sandbox's own ignore file, so that `git clean` passes them by.
        self.patterns: list[str] = []
        self._held: dict[Path, int] = {}
        try:
            for path, is_folder in wanted.paths.items():
                self._pin(path, is_folder, home)
        except BaseException:
            self.release()
            raise

    def hold(self) -> bool:
        """False once a path was replaced, which takes its mount with it."""
        try:
            return all(
                os.path.samestat(os.lstat(path), os.fstat(fd)) for path, fd in self._held.items()
            ) and all(os.readlink(link) == to for link, to in self.wanted.links.items())
        except OSError:
            return False

    def release(self) -> None:
        """Call it when no process of the sandbox lives."""
        for path, fd in self._held.items():
            with suppress(OSError, GitError):
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if _is_placeholder(path):
                    self._remove(path)
                self._ignore(path, False)
            os.close(fd)
        self._held = {}

    def _pin(self, path: Path, is_folder: bool, home: Path) -> None:
        while True:
            if not os.path.lexists(path):
                self._make(path, is_folder)
            fd = self._held[path] = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            with suppress(OSError):
                fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
            # Another sandbox may have been removing it.
            if os.fstat(fd).st_nlink:
                break
            os.close(self._held.pop(path))
        if _is_placeholder(path) and (pattern := self._pattern(path)):
            self.patterns.append(pattern)
        if path.name == "_" and path.is_dir():
            # Husky writes this folder anew at each `npm install`, which must not fail.
            copy = home / f"husky-{secrets.token_hex(4)}"
            self.mounts.append(Mount.write(shutil.copytree(path, copy, symlinks=True), path))
        else:
            self.mounts.append(Mount.read(path))

    def _make(self, path: Path, is_folder: bool) -> None:
        absent = [step for step in (path, *path.parents) if not os.path.lexists(step)]
        if not is_folder:
            self._ignore(path, True)
        for step in reversed(absent):
            with closing(Folder(step.parent)) as parent, suppress(FileExistsError):
                if step != path or is_folder:
                    os.mkdir(step.name, dir_fd=parent.fd)
                else:
                    os.close(os.open(step.name, os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent.fd))
        for step in absent:
            os.utime(step, ns=(_MARK_NS, _MARK_NS), follow_symlinks=False)
        self.notes.append(
            f"Git would load {'hooks' if is_folder else 'a hook or settings'} from {path}, which "
            "does not exist. fuse keeps an empty placeholder there while it runs, so that no "
            "command can create it."
        )

    def _remove(self, path: Path) -> None:
        for step in (path, *path.parents):
            more = _is_placeholder(step.parent)
            with closing(Folder(step.parent)) as parent:
                if step.is_dir():
                    os.rmdir(step.name, dir_fd=parent.fd)
                else:
                    os.unlink(step.name, dir_fd=parent.fd)
            if not more:
                return

    def _ignore(self, path: Path, ignored: bool) -> None:
        """Keeps an empty file out of the user's commits. Git passes over an empty folder."""
        if not self._layout or not (pattern := self._pattern(path)):
            return
        entry = os.fsencode(_IGNORED.format(pattern))
        with closing(Folder(self._layout.common_dir)) as folder, turn(folder):
            if (entry in (content := folder.read("info/exclude") or b"")) != ignored:
                folder.write(
                    "info/exclude", entry + content if ignored else content.replace(entry, b"")
                )

    def _pattern(self, path: Path) -> str:
        if not self._layout or not path.is_relative_to(top := self._layout.dot_git.parent):
            return ""
        letters = str(path.relative_to(top)).replace("\n", "?")
        return "/" + "".join(f"\\{c}" if c in "\\*[ " else c for c in letters)


def _is_placeholder(path: Path) -> bool:
    status = os.lstat(path)
    return status.st_mtime_ns == _MARK_NS and (stat.S_ISDIR(status.st_mode) or not status.st_size)
