"""The loops that this instance holds: taking, renewing and giving up their leases."""

import logging
from contextlib import suppress
from weakref import WeakValueDictionary

import anyio
from anyio.abc import TaskGroup, TaskStatus
from msgspec.structs import replace

from fuse_daemon.core.errors import (
    FuseError,
    LimitReached,
    NotFound,
    Unavailable,
    explain,
    first_leaf,
)
from fuse_daemon.engine.hosting.feed import Feeds
from fuse_daemon.engine.hosting.hosted import INPUT, HostedLoop, Timing
from fuse_daemon.engine.hosting.interfaces import LoopBuilder, LoopPreparer, LoopRequest
from fuse_daemon.engine.hosting.journal import Journal
from fuse_daemon.engine.hosting.moves import current_folder, placed_in
from fuse_daemon.engine.hosting.run_flags import continue_run, with_run_flags
from fuse_daemon.engine.telemetry_hooks import TelemetryHooks
from fuse_daemon.services.store.base import Lease, LeaseLost, LoopRecord, Store
from fuse_policy.types import Mode

log = logging.getLogger("fuse")
_REMEMBERED_FAILURES = 256


class LoopHost:
    def __init__(
        self,
        store: Store,
        preparer: LoopPreparer,
        timing: Timing,
        telemetry: TelemetryHooks,
        tasks: TaskGroup,
    ) -> None:
        self.store, self.preparer, self.timing, self.telemetry = store, preparer, timing, telemetry
        self.tasks = tasks
        self.feeds = Feeds(store)
        self.loops: dict[str, HostedLoop] = {}
        # Why a loop stopped, when the store could not record it.
        self.failures: dict[str, str] = {}
        self.draining = False
        self._locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    def lock(self, name: str) -> anyio.Lock:
        return self._locks.setdefault(name, anyio.Lock(fast_acquire=True))

    async def held(self, loop_id: str) -> HostedLoop | None:
        """Returns the loop if this instance holds it. Call it with the loop's lock."""
        hosted = self.loops.get(loop_id)
        if hosted and hosted.closing:
            await hosted.closed.wait()
            return None
        return hosted

    async def create(
        self, record: LoopRecord, loop_request: LoopRequest, plan: LoopBuilder, task: str
    ) -> None:
        async with self.lock(record.id):
            async with self.lock(f"tenant {record.tenant}"):
                await self._check_room(loop_request)
                lease = await self.store.create_loop(record, self.timing.lease_ttl)
            await self._start(record, loop_request, plan, lease, task, taken_over=False)

    async def wake(
        self, record: LoopRecord, loop_request: LoopRequest, text: str = ""
    ) -> HostedLoop | None:
        """Opens a loop that nobody holds, and hands it `text`. Call it with the loop's lock."""
        # A mode chosen for one run does not outlive it.
        mode = loop_request.mode or (record.options.get("mode") if record.live else None)
        chosen = replace(
            continue_run(loop_request, record),
            directory=current_folder(record, loop_request.directory),
            interactive=record.interactive
            if loop_request.interactive is None
            else loop_request.interactive,
            model=loop_request.model or record.model,
            mode=Mode(mode) if mode else None,
        )
        plan = await self.preparer.prepare(chosen)
        async with self.lock(f"tenant {record.tenant}"):
            await self._check_room(loop_request)
            # A holder whose lease had run out may have finished the loop since `record` was read.
            lease = await self.store.acquire(record.id, self.timing.lease_ttl, record.last_seq)
        if lease is None:
            return None
        options = {key: value for key, value in record.options.items() if key != "mode"}
        options |= {"mode": str(mode)} if mode else {}
        options = with_run_flags(options, chosen, record.last_seq)
        record = replace(
            record, model=plan.model_alias, options=options, interactive=bool(chosen.interactive)
        )
        record = placed_in(record, plan.workspace)
        return await self._start(record, chosen, plan, lease, text, record.status == "running")

    async def renew_leases(self) -> None:
        while True:
            await anyio.sleep(self.timing.lease_ttl / 3)
            if loops := dict(self.loops):
                try:
                    leases = [hosted.journal.lease for hosted in loops.values()]
                    for lost in await self.store.renew(leases, self.timing.lease_ttl):
                        loops[lost].scope.cancel()
                except FuseError as error:
                    # Each write checks the fence, so going on is safe.
                    log.warning("could not renew leases: %s", error)

    def changed_elsewhere(self, loop_id: str | None) -> None:
        self.failures.pop(loop_id or "", None)
        self.feeds.wake(loop_id)
        for held_id in self.loops if loop_id is None else self.loops.keys() & {loop_id}:
            self.tasks.start_soon(self._deliver_mail, held_id)

    async def drain(self, grace: float) -> None:
        """Gives requests `grace` seconds to end. The rest are left for their next holder."""
        self.draining = True
        for hosted in self.loops.values():
            hosted.leave()
        with anyio.move_on_after(grace):
            await self._all_closed()
        for hosted in self.loops.values():
            hosted.scope.cancel()
        await self._all_closed()
        self.feeds.wake(None)

    async def _all_closed(self) -> None:
        while self.loops:
            await next(iter(self.loops.values())).closed.wait()

    async def _check_room(self, loop_request: LoopRequest) -> None:
        if self.draining:
            raise Unavailable("This instance is shutting down. Try again.")
        limit = loop_request.max_live_loops
        if limit and await self.store.count_held(loop_request.principal.tenant) >= limit:
            raise LimitReached(
                f"This tenant has {limit} live loops, its limit. Cancel one, or wait."
            )

    async def _start(
        self,
        record: LoopRecord,
        loop_request: LoopRequest,
        plan: LoopBuilder,
        lease: Lease,
        text: str,
        taken_over: bool,
    ) -> HostedLoop:
        def observed() -> bool:
            return self.feeds.get(record.id) is not None

        journal = Journal(self.store, lease, plan.secrets, self.feeds, self.telemetry)
        hosted = HostedLoop(self.store, record, journal, plan, self.timing, observed)
        # A caller that goes away must not leave the lease with nobody.
        with anyio.CancelScope(shield=True):
            await self.tasks.start(self._hold, hosted, loop_request, text, taken_over)
        if failure := self.failures.get(record.id):
            raise Unavailable(failure)
        return hosted

    async def _hold(
        self,
        hosted: HostedLoop,
        loop_request: LoopRequest,
        text: str,
        taken_over: bool,
        task_status: TaskStatus[None],
    ) -> None:
        record, lease = hosted.record, hosted.journal.lease
        self.loops[record.id] = hosted
        self.failures.pop(record.id, None)
        self.telemetry.opened(record.id, loop_request.principal, taken_over)
        opened, ended_well = anyio.Event(), False

        def ready() -> None:
            if not opened.is_set():
                opened.set()
                task_status.started()

        try:
            if lease.fence > 1:
                await self.store.update_loop(
                    lease, model=record.model, options=record.options, workspace=record.workspace
                )
            if text:
                body = loop_request.extras.mail_body(text, hosted.builder.secrets)
                await self.store.post(record.id, INPUT, body)
            await hosted.run(ready)
            ended_well = not hosted.scope.cancel_called
        except Exception as error:
            self._note_failure(record.id, error)
        finally:
            hosted.closing = True
            with anyio.CancelScope(shield=True), suppress(FuseError):
                await self.store.release(lease)
            del self.loops[record.id]
            hosted.closed.set()
            self.telemetry.closed(record.id)
            self.feeds.wake(record.id)
            ready()
        if ended_well and not self.draining:
            # Input that arrived while the loop was closing.
            with suppress(FuseError):
                await self.revive(record, loop_request)

    async def revive(self, record: LoopRecord, loop_request: LoopRequest) -> None:
        """Takes over a loop that has work to do and no holder."""
        with suppress(Unavailable, LimitReached):
            async with self.lock(record.id):
                if await self.held(record.id):
                    return
                now = await self.store.get_loop(record.tenant, record.id)
                if (
                    now
                    and not now.holder
                    and (now.status == "running" or await self.has_input(now))
                ):
                    await self.wake(now, loop_request)

    async def refresh(self, record: LoopRecord) -> LoopRecord:
        now = await self.store.get_loop(record.tenant, record.id)
        if now is None:
            raise NotFound("This loop was removed.")
        return now

    async def has_input(self, record: LoopRecord) -> bool:
        return any(mail.kind == INPUT for mail in await self.store.mail(record.id))

    async def _deliver_mail(self, loop_id: str) -> None:
        try:
            async with self.lock(loop_id):
                if hosted := await self.held(loop_id):
                    await hosted.read_mail()
        except Exception as error:
            log.warning("loop %s: could not read its mail: %s", loop_id, explain(error))

    def _note_failure(self, loop_id: str, error: Exception) -> None:
        message = explain(error)
        log.warning("loop %s stopped: %s", loop_id, message)
        if not isinstance(first_leaf(error), LeaseLost):
            self.failures[loop_id] = message
            if len(self.failures) > _REMEMBERED_FAILURES:
                del self.failures[next(iter(self.failures))]
