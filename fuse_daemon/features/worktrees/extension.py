"""Keeps a loop's work tree while it runs, and suggests one when two tasks write in one place."""

import fcntl
import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from fuse_daemon.core import worktrees
from fuse_daemon.core.errors import FuseError
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.extension import LoopExtension
from fuse_sandbox.view.roots import enclosing_dot_git, real

if TYPE_CHECKING:
    from fuse_daemon.features.worktrees.trees import WorkTree

_BUSY = (
    "Another task is changing files in {}, so the two may mix their edits and commits. "
    'To give a task its own copy and branch: fuse --worktree NAME "task"'
)


async def restore(fuse_home: Path, directory: Path, environment: Mapping[str, str]) -> None:
    """Makes a work tree again that was removed, for a conversation that goes on in it."""
    if not directory.exists() and (tree := _tree(fuse_home, directory, environment)):
        with await tree.hold():
            directory.mkdir(parents=True, exist_ok=True)


def _tree(fuse_home: Path, directory: Path, environment: Mapping[str, str]) -> "WorkTree | None":
    if worktrees.tree_around(fuse_home, directory) is None:
        return None
    from fuse_daemon.features.worktrees.trees import around  # Slow to import.

    return around(fuse_home, directory, environment)


class WorkTrees(LoopExtension):
    def __init__(self, context: LoopContext, one_shot: bool) -> None:
        """The shell leaves its tree itself, as its loop also closes when it goes to sleep."""
        self._context, self._leaves_at_close = context, one_shot
        self._tree = _tree(context.fuse_home, context.workspace, context.environment)
        self._hold: IO[bytes] | None = None
        # Locked, shared, from a request's first change to its end.
        self._writing: IO[bytes] | None = None
        self._suggested = False

    async def instructions(self) -> str:
        if (tree := self._tree) is None:
            return ""
        await self.begin_request()
        return (
            f"This is a git work tree of its own, on the branch {tree.name}, which the user will "
            "merge. Commit finished work there. It began without the user's uncommitted edits, "
            "ignored files such as installed dependencies, and submodules."
        )

    async def begin_request(self) -> None:
        if self._tree and not self._hold:
            self._hold = await self._tree.hold()

    async def before_change(self) -> None:
        if self._writing or self._context.principal.remote or not (top := self._top()):
            return
        name = hashlib.sha256(os.fsencode(top)).hexdigest()[:24]
        # Only a suggestion depends on it.
        with suppress(OSError):
            folder = self._context.fuse_home / worktrees.FOLDER
            folder.mkdir(0o700, exist_ok=True)
            self._writing = (folder / f".{name}.writing").open("ab")
            try:
                fcntl.flock(self._writing, fcntl.LOCK_EX | fcntl.LOCK_NB)
                busy = False
            except BlockingIOError:
                busy = True
            fcntl.flock(self._writing, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if busy and not self._suggested:
                self._suggested = True
                await self._context.notice(_BUSY.format(top))

    async def end_request(self) -> None:
        if self._writing:
            self._writing.close()
            self._writing = None

    def suspend(self) -> None:
        # Made again, the tree would start at whatever the user has checked out by then.
        self._leaves_at_close = False

    async def aclose(self) -> None:
        await self.end_request()
        if self._hold:
            self._hold.close()
        if self._tree and self._leaves_at_close:
            try:
                text = await self._tree.leave()
            except FuseError as error:
                text = str(error)
            if text:
                await self._context.notice(text)

    def _top(self) -> Path | None:
        """Of the repository's work tree. Outside one there is nothing to suggest."""
        workspace = self._context.workspace
        if os.path.lexists(workspace / ".git"):
            return workspace
        dot_git = enclosing_dot_git(workspace, real(self._context.user_home))
        return dot_git.parent if dot_git else None
