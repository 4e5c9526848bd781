"""Decides which files to hide: those that `sandbox.hide` names and git has ever ignored."""

import json
import os
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from msgspec.structs import replace

from fuse_sandbox.git import GitError
from fuse_sandbox.git.folder import Folder
from fuse_sandbox.plan import within
from fuse_sandbox.process import run_process, system_program
from fuse_sandbox.spec import SandboxError, Spec
from fuse_sandbox.tables import table

_VERSION = 1
_MAX_TEMPLATE = 64 << 10


class Ledger:
    """Remembers hidden paths, so that a command cannot reveal one by editing .gitignore."""

    def __init__(self, file: Path, hide: Sequence[str]) -> None:
        self._file, self._hide = file, sorted(hide)

    def load(self) -> set[Path]:
        with suppress(OSError, ValueError):
            record = json.loads(self._file.read_bytes())
            if (record["version"], record["hide"]) == (_VERSION, self._hide):
                return set(map(Path, record["paths"]))
        return set()

    def update(self, new: Iterable[Path]) -> set[Path]:
        """Every path that is or was hidden and still exists."""
        before = self.load()
        paths = {path for path in before.union(new) if _may_exist(path)}
        if paths != before:
            record = {"version": _VERSION, "hide": self._hide, "paths": sorted(map(str, paths))}
            temporary = self._file.with_suffix(f".{os.urandom(4).hex()}")
            temporary.write_text(json.dumps(record))
            temporary.replace(self._file)
        return paths


async def ignored(paths: Iterable[Path], tops: Sequence[Path], spec: Spec) -> set[Path]:
    """`spec` shows the repositories. Where git has no answer, a file counts as ignored."""
    by_repository: dict[Path | None, set[Path]] = {}
    for path in paths:
        around = (up for up in path.parents if within(up, tops) and os.path.lexists(up / ".git"))
        by_repository.setdefault(next(around, None), set()).add(path)
    found: set[Path] = set()
    templates = tuple(table("scan")["templates"])
    for repository, members in by_repository.items():
        answer = (
            await _ask_git(replace(spec, directory=repository), members) if repository else None
        )
        if answer is None:
            answer = {path for path in members if not path.name.endswith(templates)}
        found |= answer
    return found


def is_template(path: Path) -> bool:
    """Whether a file is a template such as `.env.example`, or an unchanged copy of one."""
    suffixes = tuple(table("scan")["templates"])
    if path.name.endswith(suffixes):
        return True
    with suppress(OSError, GitError), closing(Folder(path.parent)) as folder:
        stamp = folder.stamp(path.name, file_only=True)
        for name in (f"{stem}{suffix}" for stem in (path.name, path.stem) for suffix in suffixes):
            other = folder.stamp(name, file_only=True)
            if stamp and other and other[0] != stamp[0] and other[1] == stamp[1] <= _MAX_TEMPLATE:
                return folder.read(name) == folder.read(path.name)
    return False


async def _ask_git(spec: Spec, paths: set[Path]) -> set[Path] | None:
    # The repository's config is not trusted, and git can see the files in question.
    options = ("-c", "core.fsmonitor=false", "-c", "safe.directory=*", "-c", "protocol.allow=never")
    names = b"".join(os.fsencode(path) + b"\0" for path in paths)
    with suppress(SandboxError, TimeoutError):
        argv = [system_program("git"), *options, "check-ignore", "--stdin", "-z"]
        done = await run_process(spec, argv, input=names, timeout=30)
        if done.code in (0, 1):
            return paths.intersection(Path(os.fsdecode(name)) for name in done.stdout.split(b"\0"))
    return None


def _may_exist(path: Path) -> bool:
    """Also true if a command has made the file's directory unreadable."""
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
