"""Starts a loop's sandbox when it is needed, and checks its protections around each call."""

import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

import anyio
from anyio.to_thread import run_sync

from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.events import Draft
from fuse_daemon.core.payloads import SandboxBlock, SandboxStart
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.features.workspace import blocks
from fuse_daemon.features.workspace.layout import SandboxLayout, host_spec, require_workspace
from fuse_sandbox.git import GitError
from fuse_sandbox.live import Job, Sandbox
from fuse_sandbox.process import require_linux
from fuse_sandbox.spec import Mount, SandboxError, SandboxUnavailable
from fuse_sandbox.view.roots import real

if TYPE_CHECKING:
    from fuse_daemon.features.workspace.git_sync import Tell
    from fuse_daemon.features.workspace.protection_base import SandboxProtection

_FAILURES = (SandboxError, GitError, OSError)
_MAX_NOTES = 20


class SandboxSupervisor:
    """Keeps one worker alive: in a sandbox, or on the host if there is no `lay_out`."""

    def __init__(
        self, context: LoopContext, lay_out: Callable[[], SandboxLayout] | None = None
    ) -> None:
        self.protection: SandboxProtection | None = None
        self._context, self._lay_out = context, lay_out
        self._sandbox: Sandbox | None = None
        self._lock = anyio.Lock(fast_acquire=True)
        self._watching = anyio.CancelScope()
        self._notes: list[str] = []
        self._warned: set[str] = set()
        self._calls = 0
        # Nothing has run inside since the last check, so what changed is the user's doing.
        self._clean = True
        self._closed = False
        context.on_read_only.add(self._stop_if_writable)

    @asynccontextmanager
    async def use(self) -> AsyncIterator[Sandbox]:
        try:
            async with self._lock:
                await self._check(new_files=True)
                require_workspace(self._context)
                sandbox = self._sandbox or await self._start()
                self._calls += 1
                self._clean = False
            try:
                yield sandbox
            finally:
                self._calls -= 1
                with anyio.CancelScope(shield=True):
                    async with self._lock:
                        # Asked first: a job may make a file after the check has looked, and end.
                        quiet = not self._calls and not sandbox.has_processes
                        await self._check(new_files=not self._calls, git=True)
                        self._clean = quiet
        except (SandboxError, GitError) as error:
            raise FuseError(str(error)) from error

    async def share(self, root: Mount) -> None:
        """Adds a root to the live sandbox. If it cannot, the next call starts one that has it."""
        with anyio.CancelScope(shield=True):
            async with self._lock:
                await self._check(new_files=True)
                if not (sandbox := self._sandbox) or not self.protection:
                    return
                with suppress(*_FAILURES):
                    if await self.protection.share(sandbox.worker_pid, root):
                        return
                had_jobs = sandbox.has_processes
                await self._stop()
                restarted = f"The sandbox restarted to share {root.target}, with an empty /tmp."
                await self.tell([restarted + " Background jobs ended." * had_jobs])

    @property
    def started(self) -> bool:
        return self._sandbox is not None

    def take_notes(self) -> list[str]:
        """What the model should learn with its next result."""
        notes, self._notes = self._notes[-_MAX_NOTES:], []
        return notes

    async def jobs(self) -> list[Job]:
        with suppress(SandboxError, TimeoutError):
            if self._sandbox and self._sandbox.alive:
                return await self._sandbox.jobs()
        return []

    async def aclose(self) -> None:
        self._closed = True
        self._context.on_read_only.discard(self._stop_if_writable)
        async with self._lock:
            await self._stop()
        for note in self.take_notes():
            if note not in self._warned:
                await self._context.notice(note)

    async def tell(self, notes: Iterable[str]) -> None:
        """What fuse does by itself, as to the repository, is for both the user and the model."""
        for note in notes:
            self._notes.append(note)
            self._warned.add(note)
            with suppress(FuseError):
                await self._context.notice(note)

    async def _stop_if_writable(self) -> None:
        """A background job would else go on writing until the next call."""
        with suppress(FuseError):
            async with self._lock:
                if self.protection and not self.protection.read_only:
                    await self._check(new_files=False)

    async def _check(self, *, new_files: bool, git: bool = False) -> None:
        """Stops a sandbox that is no longer safe. The next call starts another."""
        sandbox, protection = self._sandbox, self.protection
        if sandbox and not sandbox.alive:
            await self._stop()
        elif sandbox and protection and protection.read_only != self._context.read_only():
            had_jobs, change = sandbox.has_processes, "ended" if protection.read_only else "began"
            await self._stop()
            if had_jobs:
                await self.tell([f"Background jobs ended, as mode plan {change}."])
        elif sandbox and protection and protection.layout.is_outdated():
            if sandbox.has_processes:
                self._notes.append(
                    "A shared directory was moved or deleted. Background jobs ended."
                )
            await self._stop()
        elif sandbox and protection:
            covered, intact = False, True
            try:
                with anyio.CancelScope(shield=True):
                    await self._evict(protection)
                    covered = not protection.needs_cover() or await protection.cover(
                        sandbox.worker_pid, new_files=new_files
                    )
                    if new_files or git:
                        quiet = not self._calls and not sandbox.has_processes
                        intact = await protection.sync_git(quiet=quiet, by_user=self._clean)
            except _FAILURES as error:
                self._notes.append(str(error))
                intact = False
            # A running `git clone` may finish. Its repository is disarmed when the sandbox stops.
            if not covered or not (intact or self._calls):
                if sandbox.has_processes:
                    why = "a repository came or went" if covered else "a file could not be hidden"
                    self._notes.append(f"The sandbox restarted, as {why}. Background jobs ended.")
                await self._stop()

    async def _evict(self, protection: "SandboxProtection") -> None:
        if not protection.reserved.changed():
            return
        moved = await run_sync(lambda: protection.reserved.settle(by_user=self._clean))
        for path, kept in moved.items():
            self._notes.append(blocks.reserved(path).text)
            with suppress(FuseError):
                await self._context.emit(Draft.of(SandboxBlock("write")))
                await self._context.notice(
                    f"{path} appeared while a command or job ran, and none may make it. "
                    f"If it is yours, move it back from {kept} when they have ended."
                )

    async def _start(self) -> Sandbox:
        if self._closed:
            raise FuseError("This loop has ended.")
        context, started, outcome = self._context, time.monotonic(), "error"
        try:
            # Half a start would leave directories and processes with no owner.
            with anyio.CancelScope(shield=True):
                sandbox = await self._launch()
                outcome = "success"
        except OSError as error:
            raise SandboxUnavailable(
                f"The sandbox cannot start: {error}. Check that path, and the free disk space."
            ) from None
        finally:
            if outcome == "error":
                await self._stop()
            if self._lay_out:
                seconds = round(time.monotonic() - started, 4)
                await context.emit(
                    Draft.of(SandboxStart(outcome, seconds, context.config.sandbox.level))
                )
        return sandbox

    async def _launch(self) -> Sandbox:
        context = self._context
        if lay_out := self._lay_out:
            require_linux()
            self.protection = await run_sync(_protect, context, lay_out, self.tell)
            spec = await self.protection.spec()
            await self._warn(self.protection)
        else:
            spec = host_spec(context)
        sandbox = Sandbox(spec, real(context.scratch))
        await context.tasks.start(sandbox.serve)
        self._sandbox, self._clean = sandbox, True
        if protection := self.protection:
            await protection.attach(sandbox.worker_pid)
            if protection.git_sync:
                await context.tasks.start(protection.git_sync.serve)
            if protection.survey.inotify.descriptor >= 0:
                self._watching = anyio.CancelScope()
                context.tasks.start_soon(self._watch, self._watching, protection, sandbox)
        return sandbox

    async def _warn(self, protection: "SandboxProtection") -> None:
        for warning in protection.warnings():
            if warning not in self._warned:
                self._warned.add(warning)
                await self._context.notice(warning)

    async def _watch(
        self, scope: anyio.CancelScope, protection: "SandboxProtection", sandbox: Sandbox
    ) -> None:
        """Covers a file as soon as it is saved, as a running process does not wait for a call."""
        with scope, suppress(anyio.ClosedResourceError):
            while True:
                await anyio.wait_readable(protection.survey.inotify.descriptor)
                async with self._lock:
                    changed = not protection.survey.is_current() and sandbox.has_processes
                    if changed or protection.reserved.changed():
                        await self._check(new_files=not self._calls)
                    idle = not sandbox.has_processes
                await anyio.sleep(0.2 if idle else 0.05)

    async def _stop(self) -> None:
        sandbox, protection = self._sandbox, self.protection
        self._sandbox = self.protection = None
        self._watching.cancel()
        with anyio.CancelScope(shield=True):
            if sandbox:
                await sandbox.aclose()
            if protection:
                if protection.git_sync:
                    protection.git_sync.stop()
                if protection.survey.inotify.descriptor >= 0:
                    anyio.notify_closing(protection.survey.inotify.descriptor)
                try:
                    await self._evict(protection)
                except OSError as error:
                    self._notes.append(f"A reserved file was not moved away: {error}")
                try:
                    notes = await run_sync(lambda: protection.close(trust_new=self._clean))
                except _FAILURES as error:
                    notes = (f"The last changes to git were not saved: {error}",)
                await self.tell(notes)


def _protect(
    context: LoopContext, lay_out: Callable[[], SandboxLayout], tell: "Tell"
) -> "SandboxProtection":
    # Both are slow to import.
    if context.config.sandbox.level == "landlock":
        from fuse_daemon.features.workspace.landlock_protection import LandlockProtection

        return LandlockProtection(context, lay_out(), tell)
    from fuse_daemon.features.workspace.protection import Protection

    return Protection(context, lay_out(), tell)
