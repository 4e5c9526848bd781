"""The operations on loops that every binding uses, whichever instance holds the loop."""

import os
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from fuse_daemon.core.errors import (
    BadRequest,
    Forbidden,
    FuseError,
    LimitReached,
    NotFound,
    OutOfRange,
    Unavailable,
)
from fuse_daemon.core.events import Draft, Event, Json
from fuse_daemon.core.payloads import LoopFinished
from fuse_daemon.core.principal import Principal
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.engine.hosting.host import LoopHost
from fuse_daemon.engine.hosting.hosted import INPUT, HostedLoop, title_of
from fuse_daemon.engine.hosting.interfaces import LoopRequest
from fuse_daemon.engine.hosting.journal import Journal, read_log
from fuse_daemon.engine.hosting.moves import move_notices, placed_in
from fuse_daemon.engine.hosting.observer import follow
from fuse_daemon.engine.hosting.run_flags import with_run_flags
from fuse_daemon.engine.hosting.state import LoopState
from fuse_daemon.engine.telemetry_hooks import TelemetryHooks
from fuse_daemon.services.store.base import Lease, LoopRecord, Status

MAX_INPUT_CHARACTERS = 4 << 20
MAX_QUEUED_INPUTS = 100
MAX_QUEUED_BYTES = 16 << 20
_STILL_RUNNING = "That conversation is still running, so it keeps its own --effort and --max-cost."
_RECENT_EVENTS = 500


def shown_status(record: LoopRecord) -> str:
    return "interrupted" if record.status == "running" and not record.holder else record.status


class Loops:
    def __init__(self, host: LoopHost) -> None:
        self.host = host
        self._store = host.store

    async def start(self, loop_request: LoopRequest, task: str) -> tuple[str, Sequence[str]]:
        """Returns the id and the config's warnings. An interactive loop may start with no task."""
        if task or not loop_request.interactive:
            _check_input(task, "task")
        plan = await self.host.preparer.prepare(loop_request)
        record = LoopRecord(
            id=os.urandom(8).hex(),
            tenant=loop_request.principal.tenant,
            subject=loop_request.principal.subject,
            workspace=str(plan.workspace),
            title=title_of(plan.secrets.redact(task)),
            model=plan.model_alias,
            interactive=bool(loop_request.interactive),
            options={"remote": loop_request.principal.remote, "answers": loop_request.answers.value}
            | ({"mode": loop_request.mode.value} if loop_request.mode else {})
            | with_run_flags({}, loop_request),
        )
        self.host.telemetry.requested(record.id)
        await self.host.create(placed_in(record, plan.workspace), loop_request, plan, task)
        return record.id, plan.warnings()

    async def find(self, principal: Principal, loop_id: str) -> LoopRecord:
        """The one check of tenant and owner. The other methods take its result."""
        record = await self._store.get_loop(principal.tenant, loop_id)
        if record is None:
            raise NotFound(f"There is no loop {loop_id[:64]!r}. `fuse sessions` lists them.")
        if (record.subject, record.options["remote"]) != (principal.subject, principal.remote):
            raise Forbidden("This loop has another owner.")
        return record

    async def send(self, record: LoopRecord, loop_request: LoopRequest, text: str) -> None:
        _check_input(text, "input")
        self.host.telemetry.requested(record.id)
        async with self.host.lock(record.id):
            sizes = await self._store.mail_sizes(record.id)
            if len(sizes) >= MAX_QUEUED_INPUTS or sum(sizes) >= MAX_QUEUED_BYTES:
                raise LimitReached(f"{len(sizes)} inputs are waiting. Let the loop catch up.")
            hosted = await self.host.held(record.id)
            if hosted is None:
                record = await self.host.refresh(record)
                if not record.holder and await self.host.wake(record, loop_request, text):
                    return
            secrets = hosted.builder.secrets if hosted else self.host.preparer.secrets(loop_request)
            body = loop_request.extras.mail_body(text, secrets)
            body["caller"] = self.host.telemetry.caller()
            await self._store.post(record.id, INPUT, body)
            if hosted:
                await hosted.read_mail()
            else:
                self.host.tasks.start_soon(self._see_delivered, record, loop_request)

    async def resume(
        self, record: LoopRecord, loop_request: LoopRequest, text: str
    ) -> tuple[int, Sequence[str]]:
        """Opens a loop afresh for a new client. Returns its last seq before that, and warnings."""
        if text or not loop_request.interactive:
            _check_input(text, "task")
        async with self.host.lock(record.id):
            hosted = await self.host.held(record.id)
            if hosted and hosted.working and not loop_request.interactive:
                raise BadRequest(
                    f"That conversation is still working. Follow it with `fuse attach {record.id}`."
                )
            if hosted and not (
                loop_request.interactive and (hosted.working or await hosted.has_jobs())
            ):
                hosted.leave()
                await hosted.closed.wait()
                hosted = None
            record = await self.host.refresh(record)
            if hosted is None:
                self.host.telemetry.requested(record.id)
                woken = _here(await self.host.wake(record, loop_request, text))
                moved = move_notices(record, woken.record)
                return record.last_seq, [*moved, *woken.builder.warnings()]
        if loop_request.mode or loop_request.model:
            await hosted.control(
                "set", {"mode": loop_request.mode or "", "model": loop_request.model}
            )
        if text:
            await self.send(record, loop_request, text)
        ignored = loop_request.effort or loop_request.max_cost
        return record.last_seq, [_STILL_RUNNING] if ignored else []

    async def open(self, record: LoopRecord, loop_request: LoopRequest) -> HostedLoop:
        """Returns the loop on this instance, and wakes it if it sleeps."""
        async with self.host.lock(record.id):
            hosted = await self.host.held(record.id)
            return hosted or _here(
                await self.host.wake(await self.host.refresh(record), loop_request)
            )

    async def answer(
        self, record: LoopRecord, ask_id: str, answer: str, advice: str, choices: Sequence[str] = ()
    ) -> None:
        if record.id not in self.host.loops and ask_id not in (await self.state(record)).asks:
            raise NotFound(f"Nothing waits under {ask_id[:64]!r}: it was answered or withdrawn.")
        body = {"ask_id": ask_id, "answer": answer, "advice": advice, "choices": list(choices)}
        if not await self._tell_holder(record, "answer", body):
            raise NotFound(
                "The conversation stopped while this was waiting. Resume it, and it asks again."
            )

    async def stop(self, record: LoopRecord, kind: str) -> None:
        """`interrupt` ends the request; `cancel` and `finish` end the loop."""
        if not await self._tell_holder(record, kind, {}) and kind != "interrupt":
            await self._end_unheld(record, "done" if kind == "finish" else "cancelled")

    async def remove(self, record: LoopRecord) -> None:
        async with self.host.lock(record.id):
            await self._store.delete_loop(await self._take_idle(record))
        self.host.feeds.wake(record.id)

    async def move(self, record: LoopRecord, folder: Path) -> LoopRecord:
        """The user's word that the loop's project is in this folder."""
        async with self.host.lock(record.id):
            lease = await self._take_idle(record)
            with anyio.CancelScope(shield=True):
                try:
                    moved = placed_in(await self.host.refresh(record), folder.resolve())
                    await self._store.update_loop(
                        lease, model=moved.model, options=moved.options, workspace=moved.workspace
                    )
                finally:
                    await self._store.release(lease)
        return moved

    async def state(self, record: LoopRecord) -> LoopState:
        if hosted := self.host.loops.get(record.id):
            return hosted.journal.state
        # A parked loop's totals are at the end of its log; an open ask may be anywhere.
        start = 0 if record.status == "running" else max(record.last_seq - _RECENT_EVENTS, 0)
        state = LoopState()
        async for event in read_log(self._store, record.id, start):
            state.apply(event)
        return state

    def follow(
        self, record: LoopRecord, from_seq: int, loop_request: LoopRequest | None, linger: float = 0
    ) -> AsyncGenerator[Sequence[Event], None]:
        """History, then live, until a final `loop.finished`. An empty batch is a keepalive.

        With a `loop_request`, a loop that its holder abandoned is taken over.
        Close the result with `aclosing`.
        Live events gather for `linger` seconds, which makes fewer and cheaper batches.
        """
        if from_seq > record.last_seq:
            raise OutOfRange(f"from_seq is {from_seq}, and the log ends at {record.last_seq}.")
        return follow(self.host, record, from_seq, loop_request, linger)

    async def _take_idle(self, record: LoopRecord) -> Lease:
        """Call it with the loop's lock."""
        if hosted := await self.host.held(record.id):
            if hosted.working:
                raise BadRequest(
                    "That conversation is still working. Attach to it and end it first."
                )
            hosted.leave()
            await hosted.closed.wait()
        lease = await self._store.acquire(record.id, self.host.timing.lease_ttl)
        if lease is None:
            raise _held_elsewhere()
        return lease

    async def _tell_holder(self, record: LoopRecord, kind: str, body: Json) -> bool:
        async with self.host.lock(record.id):
            if hosted := await self.host.held(record.id):
                await hosted.control(kind, body)
            elif (await self.host.refresh(record)).holder:
                await self._store.post(record.id, kind, body)
            else:
                return False
        return True

    async def _end_unheld(self, record: LoopRecord, status: Status) -> None:
        """Ends a loop that nobody holds. It needs no config or model, so it always works."""
        async with self.host.lock(record.id):
            record = await self.host.refresh(record)
            if not record.live:
                return
            ttl = self.host.timing.lease_ttl
            lease = await self._store.acquire(record.id, ttl, record.last_seq)
            if lease is None:
                raise Unavailable("The loop has just been resumed. Try again.")
            with anyio.CancelScope(shield=True):
                try:
                    journal = Journal(
                        self._store, lease, Secrets(), self.host.feeds, TelemetryHooks()
                    )
                    await journal.replay()
                    drafts = journal.state.loose_ends()
                    drafts.append(Draft.of(LoopFinished(status, "")))
                    unread = [mail.id for mail in await self._store.mail(record.id)]
                    await journal.emit(*drafts, status=status, consumed=unread)
                finally:
                    await self._store.release(lease)

    async def _see_delivered(self, record: LoopRecord, loop_request: LoopRequest) -> None:
        """Takes the loop over if its holder died before it read the input."""
        with suppress(FuseError):
            while record.id not in self.host.loops and await self.host.has_input(record):
                await anyio.sleep(self.host.timing.lease_ttl / 3)
                await self.host.revive(record, loop_request)


def _check_input(text: str, name: str) -> None:
    if not text.strip():
        raise BadRequest(f"The {name} is empty. Say what fuse should do.")
    if len(text) > MAX_INPUT_CHARACTERS:
        raise BadRequest(
            f"The {name} is over 4 million characters. Put it in a file and name that."
        )


def _here(hosted: HostedLoop | None) -> HostedLoop:
    if hosted is None:
        raise _held_elsewhere()
    return hosted


def _held_elsewhere() -> Unavailable:
    return Unavailable(
        "Another fuse process holds this loop. End it there, or wait until it sleeps."
    )
