"""Keeps one sandbox's git mirrors in step, and tells both user and model what that did."""

import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.abc import TaskStatus
from anyio.to_thread import run_sync

from fuse_sandbox.git import GitError, channel
from fuse_sandbox.git.guard import GitGuard

Tell = Callable[[Iterable[str]], Awaitable[None]]
# Takes a directory and git's arguments, and returns the answer for the sandbox.
TransferHandler = Callable[["GitSync", str, list[str]], Awaitable[list[str]]]

_RETRY_SECONDS = 1
_LOCK_SECONDS = 1


class GitSync:
    def __init__(
        self,
        guard: GitGuard,
        nested: Callable[[], list[Path]],
        tell: Tell,
    ) -> None:
        self.guard, self._nested, self.tell = guard, nested, tell
        # Set before the first command runs.
        self.transfer: TransferHandler | None = None
        self._unsaved = anyio.Event()
        self._serving: anyio.CancelScope | None = None

    async def sync(self, *, quiet: bool = False) -> bool:
        """Whether the sandbox is fit to go on. `quiet`: no process lives in it."""
        if self.guard.idle(self._nested()):
            return True
        with anyio.CancelScope(shield=True):
            outcome = await run_sync(self.guard.sync, self._nested(), quiet)
            await self.tell(outcome.notes)
        if not self.guard.saved:
            self._unsaved.set()
        return not outcome.renew

    async def serve(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Answers the sandbox's git, and tries again what had to wait, until `stop`."""
        with anyio.CancelScope() as self._serving:
            async with anyio.create_task_group() as tasks:
                await tasks.start(channel.serve, self.guard.shared_folder, self._answer)
                task_status.started()
                while True:
                    await self._unsaved.wait()
                    await anyio.sleep(_RETRY_SECONDS)
                    self._unsaved = anyio.Event()
                    await self._answer(["sync"])

    def stop(self) -> None:
        if self._serving:
            self._serving.cancel()

    async def _answer(self, request: list[str]) -> list[str]:
        refusal = []
        match request:
            case ["transfer", directory, *arguments] if self.transfer:
                return await self.transfer(self, directory, arguments)
            case ["checkout", directory]:
                refusal = await self._await_users_git(Path(directory))
        # The check after the call meets the same failure, and acts on it.
        with suppress(GitError, OSError):
            await self.sync()
        return refusal

    async def _await_users_git(self, directory: Path) -> list[str]:
        """Files must not change to another commit's while `HEAD` and the index cannot follow."""
        if (mirror := self.guard.mirror_at(directory)) is None:
            return []
        lock = mirror.layout.git_dir / "index.lock"
        with anyio.move_on_after(_LOCK_SECONDS):
            while os.path.lexists(lock):
                await anyio.sleep(0.02)
            return []
        return [
            f"{lock} exists outside the sandbox: the user's git is at work, or died. "
            "Try again later, or ask the user."
        ]
