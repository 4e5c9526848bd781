"""Checkpoints a loop's changes, and objects to a change that could not be taken back."""

import asyncio
import os
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import TaskStatus

from fuse_daemon.core.errors import FuseError, first_leaf
from fuse_daemon.core.events import Draft, Event, Json
from fuse_daemon.core.folder_identity import folder_identity
from fuse_daemon.core.payloads import WorkspaceUndo
from fuse_daemon.engine.changes import NoWayBack, PendingChange
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.extension import LoopExtension
from fuse_daemon.features.checkpoints.conversation import is_user_request
from fuse_daemon.features.checkpoints.file_clock import dividing_time
from fuse_daemon.features.checkpoints.helper import CheckpointTimeout
from fuse_daemon.features.checkpoints.location import expire
from fuse_daemon.features.checkpoints.manager import CheckpointManager
from fuse_daemon.features.checkpoints.targets import (
    edited_files,
    endangered,
    find_named_files,
)
from fuse_daemon.features.checkpoints.tracker import RequestTracker
from fuse_daemon.features.checkpoints.wording import some_of

# A quicker answer starts no process.
_WARM_UP_SECONDS = 0.25


class Checkpoints(LoopExtension):
    def __init__(self, context: LoopContext) -> None:
        self._context = context
        places = context.workspace, context.user_home, context.fuse_home
        self._manager = CheckpointManager(
            context.config, *places, self._tell_user, context.principal.remote
        )
        self._request_seq = 0
        self._tracker: RequestTracker | None = None
        self._starting = anyio.Lock(fast_acquire=True)
        self._release, self._released = anyio.Event(), anyio.Event()
        # It lasts for the request, since each further try would cost as much.
        self._timeout: CheckpointTimeout | None = None
        # The calls that the gate was told have no checkpoint, by node and id.
        self._unprotected: set[tuple[str, str]] = set()
        # The files that each call's text names, by the same key.
        self._named_by: dict[tuple[str, str], Future[list[str]]] = {}
        # One for each call whose last snapshot is still being taken.
        self._ending: list[anyio.Event] = []
        self._told: set[str] = set()
        self._named: set[str] = set()
        self._warming = anyio.CancelScope()
        # The folders that a helper was given before any call needed it.
        self._warmed_for: list[object] | None = None

    def observe(self, event: Event) -> None:
        if is_user_request(event):
            self._request_seq = event.seq

    async def expand_input(self, text: str) -> str:
        # Here, so that the model hears of `fuse undo` before the input that followed it.
        if undone := self._manager.take_undo_note(self._context.loop_id):
            await self._context.emit(Draft.of(WorkspaceUndo(undone)))
        return text

    async def begin_request(self) -> None:
        self._warming = anyio.CancelScope()
        self._context.tasks.start_soon(self._warm_up, self._warming)

    async def secure_change(self, change: PendingChange) -> NoWayBack | None:
        if self._manager.holds_home:
            cause = "it holds the home directory, and so its keys"
            await self._tell_user(f"No checkpoints of this workspace, so no undo: {cause}.")
            unsaved = [""]
        else:
            if not (edited := edited_files(change, self._context)):
                self._named_by[_key(change)] = find_named_files(change, self._context)
            try:
                unsaved = await self._checkpoint(edited or None)
            except FuseError as error:
                self._unprotected.add(_key(change))
                await self._tell_of_failure(error)
                reason = f"Its checkpoint failed, so it could not be undone: {error}."
                return NoWayBack(reason, asks_in_mode_off=True)
        if unsaved and (paths := await endangered(change, unsaved, self._context)):
            return NoWayBack(f"It may destroy {some_of(paths)}, which no checkpoint holds.")
        return None

    @asynccontextmanager
    async def during_change(self, change: PendingChange) -> AsyncIterator[None]:
        await self._await_endings()
        key, tracker = _key(change), self._tracker
        finding = self._named_by.pop(key, None)
        if key in self._unprotected or self._manager.holds_home:
            self._unprotected.discard(key)
            yield
            return
        try:
            if tracker is None:
                raise FuseError("its process has ended")
            named = paths = edited_files(change, self._context)
            if not paths:
                finding = finding or find_named_files(change, self._context)
                named = finding.result() if finding.done() else await asyncio.wrap_future(finding)
            call = await tracker.begin_call(change.call.id, paths or None, named)
        except FuseError as error:
            raise FuseError(f"Not run, as its checkpoint failed: {error}. Try it again.") from None
        try:
            yield
        finally:
            # The model gets the result meanwhile. The next change waits for this snapshot.
            self._ending.append(ended := anyio.Event())
            self._context.tasks.start_soon(self._end_call, tracker, call, dividing_time(), ended)

    async def end_request(self) -> None:
        self._warming.cancel()
        just_taken = await self._await_endings()
        finished = False
        if (tracker := self._tracker) and tracker.has_run_a_call and not self._timeout:
            with suppress(FuseError):  # The next snapshot, of any loop, makes up for it.
                if changed := await tracker.finish(just_taken=just_taken):
                    await self._context.emit(Draft.of(changed))
                finished = True
        async with self._starting:
            # The store knows that the request is over, or never knew of it. Else only the
            # helper's death says so.
            await self._stop_tracker(wait=not finished and self._warmed_for is None)
            self._warmed_for = None
        self._timeout = None
        self._unprotected.clear()
        self._named_by.clear()

    async def aclose(self) -> None:
        await self.end_request()
        if self._manager.store.exists():
            await anyio.to_thread.run_sync(expire, self._context.fuse_home)

    async def _checkpoint(self, paths: list[str] | None) -> list[str]:
        """Returns the paths that it does not hold."""
        await self._await_endings()
        if self._timeout:
            raise self._timeout
        async with self._starting:
            self._warming.cancel()
            outdated = self._warmed_for is not None and self._warmed_for != self._folders()
            self._warmed_for = None
            if self._tracker and (outdated or not self._tracker.is_alive):
                await self._stop_tracker()
            if self._tracker is None:
                await self._start_tracker()
            tracker = self._tracker
        assert tracker
        try:
            await tracker.prepare_call(paths)
        except CheckpointTimeout as timeout:
            self._timeout = timeout
            await self._stop_tracker()
            raise
        await self._name_unsaved(tracker.unsaved)
        return tracker.unsaved

    async def _warm_up(self, scope: anyio.CancelScope) -> None:
        """While the model thinks. The first change reports a failure."""
        with scope, suppress(FuseError):
            await anyio.sleep(_WARM_UP_SECONDS)
            async with self._starting:
                # A workspace that was only ever asked about gets no store.
                used = not self._context.principal.remote and self._manager.store.exists()
                if used and not self._tracker and not self._manager.holds_home:
                    self._warmed_for = self._folders()
                    with anyio.CancelScope(shield=True):
                        await self._start_tracker()

    def _folders(self) -> list[object]:
        manager = self._manager
        identities = map(folder_identity, (manager.workspace, manager.store))
        return [*identities, manager.store.exists(), manager.work_tree()]

    async def _start_tracker(self) -> None:
        self._release, self._released = anyio.Event(), anyio.Event()
        await self._context.tasks.start(self._hold_tracker, self._release, self._released)

    async def _end_call(
        self, tracker: RequestTracker, call: Json, at: float, ended: anyio.Event
    ) -> None:
        with anyio.CancelScope(shield=True):
            try:
                if lost := await tracker.end_call(call, at):
                    await self._tell_user(
                        f"A call deleted {some_of(lost)}, which no checkpoint holds."
                    )
            except FuseError as error:
                await self._tell_of_failure(error)
            finally:
                self._ending.remove(ended)
                ended.set()

    async def _await_endings(self) -> bool:
        """Whether there were any."""
        waited = bool(self._ending)
        while self._ending:
            await self._ending[0].wait()
        return waited

    async def _tell_of_failure(self, error: FuseError) -> None:
        await self._tell_user(f"The checkpoint failed: {error}. Changes ask until one works.")

    async def _hold_tracker(
        self, release: anyio.Event, released: anyio.Event, task_status: TaskStatus[None]
    ) -> None:
        """One process takes all the snapshots of a request, as its start is slow."""
        try:
            async with self._manager.helper() as helper:
                await anyio.lowlevel.checkpoint_if_cancelled()
                loop_id = self._context.loop_id
                self._tracker = RequestTracker(
                    self._manager, helper, loop_id, lambda: self._request_seq
                )
                task_status.started()
                # A daemon that stops in the middle of a call still takes that call's last snapshot.
                with anyio.CancelScope(shield=True):
                    await release.wait()
        except ExceptionGroup as group:
            raise first_leaf(group) from None
        finally:
            if self._release is release:
                self._tracker = None
            released.set()

    async def _stop_tracker(self, *, wait: bool = True) -> None:
        if self._tracker:
            self._tracker = None
            self._release.set()
            if wait:
                await self._released.wait()

    async def _name_unsaved(self, unsaved: list[str]) -> None:
        if new := [path for path in unsaved if path not in self._named]:
            self._named.update(new)
            await self._tell_user(
                f"Too large or unreadable for a checkpoint, so no undo: {some_of(new)}."
            )

    async def _tell_user(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            with suppress(FuseError):
                await self._context.notice(os.fsencode(text).decode(errors="backslashreplace"))


def _key(change: PendingChange) -> tuple[str, str]:
    return change.call.node.id, change.call.id
