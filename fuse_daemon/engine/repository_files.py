"""Reads a repository's instructions, commands, skills and subagents.

Content comes only through the sandbox. The host gives names and times, so a repository without
such files starts no sandbox, and neither does one whose files the daemon has read before.
"""

import os
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from fuse_daemon.core.errors import BadRequest, FuseError
from fuse_daemon.core.repository import folders_down, resolve_inside
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.workspace_access import WorkspaceAccess

MAX_ENTRIES = 2000
_MAX_CACHED_BYTES = 16 << 20
_CACHE: dict[object, bytes] = {}


class RepositoryFiles:
    def __init__(self, context: LoopContext, workspace: WorkspaceAccess) -> None:
        self.root = workspace.root
        self._workspace, self._hide = workspace, context.config.sandbox.hide
        self._reader = context.principal, context.workspace, context.config.sandbox.enabled
        # From the root down to the workspace. What lies in the home itself is the user's own.
        self.home = Path(os.path.realpath(context.user_home))
        self.folders = folders_down(self.root, context.workspace)

    def projects(self) -> list[Path]:
        """The folders that may hold a `.claude` of the repository's, the nearest first."""
        return [folder for folder in reversed(self.folders) if folder != self.home]

    def resolve(self, path: Path) -> Path:
        return resolve_inside(self.root, path, self._hide)

    async def read(self, path: Path, limit: int) -> bytes:
        """At most `limit` bytes. A FuseError completes the words "it was not read:"."""
        target = self.resolve(path)
        stamp = _stamp(target)
        key = self._reader, self._hide, target, stamp, limit
        if key in _CACHE:
            return _CACHE[key]
        settled = _has_settled(stamp[-1])
        content = await self._workspace.read_file(str(target), limit)
        if settled and _stamp(target) == stamp:
            _CACHE[key] = content
            while sum(map(len, _CACHE.values())) > _MAX_CACHED_BYTES or len(_CACHE) > MAX_ENTRIES:
                del _CACHE[next(iter(_CACHE))]
        return content

    def names(self, folder: Path) -> list[str]:
        """Sorted, and empty if there is no such folder."""
        return folder_names(self.resolve(folder)) if os.path.lexists(folder) else []

    def markdown_under(self, folder: Path) -> list[Path]:
        """With any link that leaves the repository, so that reading it says why it is left out."""

        def may_enter(path: Path) -> bool:
            try:
                return bool(self.resolve(path))
            except FuseError:
                return False

        return markdown_under(folder, may_enter)


def folder_names(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError as error:
        raise BadRequest(f"{error.strerror}.") from None


def markdown_under(folder: Path, may_enter: Callable[[Path], bool] = bool) -> list[Path]:
    """The `.md` files at any depth, and each folder that cannot be entered. Links do not loop."""
    found: list[Path] = []
    pending, seen, room = deque([folder] if os.path.lexists(folder) else []), set(), MAX_ENTRIES
    while pending and room > 0:
        parent = pending.popleft()
        if (real := os.path.realpath(parent)) in seen:
            continue
        seen.add(real)
        if not may_enter(parent) or not os.path.isdir(parent) or not os.access(parent, os.R_OK):
            found.append(parent)
            continue
        names = [name for name in folder_names(parent) if not name.startswith(".")][:room]
        room -= len(names)
        for path in (parent / name for name in names):
            if os.path.isdir(path):
                pending.append(path)
            elif path.suffix.lower() == ".md":
                found.append(path)
    return found


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError as error:
        raise BadRequest(f"{error.strerror}.") from None
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns


def _has_settled(changed_ns: int) -> bool:
    """A file that is written twice within one tick of its file system's clock keeps its time."""
    tick = 20_000_000 if changed_ns % 1_000_000_000 else 2_000_000_000
    return time.time_ns() - changed_ns > tick
