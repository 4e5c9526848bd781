"""A loop while this instance holds its lease: it works, parks, and at last finishes or sleeps."""

import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial

import anyio
from msgspec import Struct
from msgspec.structs import replace

from fuse_daemon.core.errors import BadRequest, FuseError, cause_of, explain, outcome_of
from fuse_daemon.core.events import ROOT, Draft, Event, Json
from fuse_daemon.core.payloads import (
    LoopFinished,
    LoopParked,
    LoopSettings,
    ModelCallStart,
    Payload,
    RequestFailed,
)
from fuse_daemon.engine.gate.asks import Answer
from fuse_daemon.engine.hosting.interfaces import LoopBuilder, LoopParts
from fuse_daemon.engine.hosting.journal import Journal
from fuse_daemon.engine.hosting.request import RequestRunner
from fuse_daemon.engine.hosting.rewinds import AMEND, refold
from fuse_daemon.services.store.base import LoopRecord, Mail, Status, Store
from fuse_policy.types import Mode

log = logging.getLogger("fuse")
Work = Callable[[], Awaitable[str]]
INPUT = "input"


def title_of(task: str) -> str:
    return " ".join(task[:4096].split())[:120]


class Timing(Struct, frozen=True):
    lease_ttl: float
    sleep_after: float
    jobs_timeout: float


class HostedLoop:
    parts: LoopParts
    requests: RequestRunner

    def __init__(
        self,
        store: Store,
        record: LoopRecord,
        journal: Journal,
        builder: LoopBuilder,
        timing: Timing,
        observed: Callable[[], bool],
    ) -> None:
        self.record, self.journal, self.builder = record, journal, builder
        self.queue: list[Mail] = []
        self.serving = self.closing = False
        self.closed = anyio.Event()
        # Cancelling it leaves the loop as a crash would, for whoever holds it next.
        self.scope = anyio.CancelScope()
        self._store, self._timing, self._observed = store, timing, observed
        self._request: anyio.CancelScope | None = None
        self._chore: Work | None = None
        self._ending: Status | None = None
        # Input that was waiting when the loop was told to end. Later input resumes it.
        self._dropped: list[int] = []
        self._leaving = False
        self._woken = anyio.Event()
        self._mail_lock = anyio.Lock(fast_acquire=True)
        self._last_mail = 0

    @property
    def working(self) -> bool:
        return bool(self._request or self._chore or self.queue or self.journal.state.in_request)

    async def run(self, ready: Callable[[], None]) -> None:
        last: tuple[Status, str] | None = None
        with self.scope:
            async with anyio.create_task_group() as tasks:
                self.parts = self.builder.assemble(self.journal, tasks)
                self.requests = RequestRunner(self.journal, self.parts, self.queue)
                self.parts.agent.take_input = self.requests.take_input
                self.parts.plan_mode.set_mode = self._leave_plan_mode
                self.journal.listeners.append(self._switch_mode)
                try:
                    await self.journal.replay()
                    await refold(self.parts.agent.history, self._store, self.record.id)
                    await self._tie_loose_ends()
                    await self.read_mail()
                    if not self.working and self.record.status != "parked":
                        await self._park("done", "")
                    self.serving = True
                    ready()
                    last = await self._serve()
                finally:
                    self.serving, self.closing = False, True
                    for extension in () if last else self.parts.extensions:
                        extension.suspend()
                    await self._close_extensions()
                    tasks.cancel_scope.cancel()
            # After the parts, so that whoever sees the end can rely on its processes being gone.
            if last:
                finished = self._draft(LoopFinished(*last))
                await self.journal.emit(finished, status=last[0], consumed=self._dropped)

    def leave(self) -> None:
        """Goes to sleep as soon as it is parked."""
        self._leaving = True
        self._woken.set()

    async def has_jobs(self) -> bool:
        return any([await extension.busy() for extension in self.parts.extensions])

    async def read_mail(self) -> None:
        async with self._mail_lock:
            for mail in await self._store.mail(self.record.id, self._last_mail):
                self._last_mail = mail.id
                if self.closing:
                    return
                if mail.kind == INPUT:
                    self.journal.telemetry.received(self.record.id, mail.body.get("caller", ""))
                    self.queue.append(mail)
                    self._woken.set()
                    continue
                if mail.kind == AMEND and not self.working:
                    await self._amend(mail)
                    continue
                await self.journal.emit(consumed=[mail.id])
                if not self.serving and not self.record.live:
                    # It was meant for the run that has finished since.
                    continue
                try:
                    await self.control(mail.kind, mail.body)
                except FuseError as error:
                    # Its sender, on another instance, has had its reply already.
                    log.info("loop %s: %s: %s", self.record.id, mail.kind, error)

    async def control(self, kind: str, body: Json) -> None:
        match kind:
            case "answer":
                answer = Answer(body["answer"], body["advice"], tuple(body["choices"]))
                self.parts.gate.approvals.asks.answer(body["ask_id"], answer)
            case "set":
                await self._set(body["mode"], body["model"])
            case "compact":
                self._start_chore(self.requests.compact)
            case "run":
                self._start_chore(partial(self.requests.run_typed, body["command"]))
            case "interrupt" | "cancel" | "finish":
                if kind != "interrupt":
                    self._ending = "done" if kind == "finish" else "cancelled"
                    self._dropped = [mail.id for mail in self.queue]
                if self._request:
                    self._request.cancel()
        self._woken.set()

    async def _serve(self) -> tuple[Status, str] | None:
        """Returns how the loop finished, or None if it only sleeps."""
        while work := await self._next_work():
            status, content = await self._perform(work)
            if not self.record.interactive and (status == "cancelled" or not self.queue):
                return status, content
            if self._ending:
                break
            if self.record.interactive:
                await self._park(status, content)
        return (self._ending, "") if self._ending else None

    async def _next_work(self) -> Work | None:
        last_observed = time.monotonic()
        while not self._ending:
            self._woken = anyio.Event()
            if chore := self._chore:
                self._chore = None
                return chore
            if self.queue and not self.record.title:
                await self._save(replace(self.record, title=title_of(self.queue[0].body["input"])))
            if self.working:
                return self.requests.answer
            if self._leaving:
                break
            with anyio.move_on_after(self._timing.sleep_after):
                await self._woken.wait()
                continue
            if self._observed():
                last_observed = time.monotonic()
            keep_jobs = time.monotonic() - last_observed < self._timing.jobs_timeout
            if not (keep_jobs and await self.has_jobs()) and not self.working:
                break
        return None

    async def _perform(self, work: Work) -> tuple[Status, str]:
        result: tuple[Status, str] = "cancelled", ""
        self.record = replace(self.record, status="running")
        try:
            with anyio.CancelScope() as self._request:
                if not self._ending:
                    result = "done", await work()
        except Exception as error:
            result, outcome, cause = ("error", explain(error)), outcome_of(error), cause_of(error)
        finally:
            self._request = None
        await self._tie_loose_ends()
        if result[0] == "error":
            turn = self.parts.agent.history.turn
            await self.journal.emit(self._draft(RequestFailed(result[1], turn, outcome, cause)))
        return result

    async def _amend(self, mail: Mail) -> None:
        """Logs a rewind or an undo that another part of fuse has made."""
        history = self.parts.agent.history
        event = Draft(mail.body["kind"], mail.body["payload"], ROOT, history.turn)
        parked = self._draft(LoopParked(history.turn, "", "done"))
        self.record = replace(self.record, status="parked")
        await self.journal.emit(event, parked, status="parked", consumed=[mail.id])
        await refold(history, self._store, self.record.id)
        self.journal.state.context_tokens = history.estimated_tokens + history.uncounted_tokens

    async def _park(self, status: Status, content: str) -> None:
        parked = LoopParked(self.parts.agent.history.turn, content, status)
        self.record = replace(self.record, status="parked")
        await self.journal.emit(self._draft(parked), status="parked")

    async def _tie_loose_ends(self) -> None:
        if drafts := self.journal.state.loose_ends(self.parts.gate.approvals.asks.waiting):
            await self.journal.emit(*drafts)

    async def _close_extensions(self) -> None:
        with anyio.CancelScope(shield=True):
            for extension in reversed(self.parts.extensions):
                try:
                    await extension.aclose()
                except Exception:
                    log.exception("loop %s: closing %s", self.record.id, type(extension).__name__)

    def _start_chore(self, chore: Work) -> None:
        if self.working:
            raise BadRequest(
                "The conversation is at work. Wait for its answer, or interrupt it first."
            )
        self._chore = chore

    async def _set(self, mode: str, alias: str) -> None:
        agent = self.parts.agent
        if alias:
            agent.model = await self.parts.open_model(alias)
        options = self.record.options | ({"mode": mode} if mode else {})
        await self._save(replace(self.record, model=agent.model.info.alias, options=options))
        if not self.working:
            self._apply_mode()
        now = options.get("mode", self.parts.gate.settings.mode.value)
        await self.journal.emit(self._draft(LoopSettings(now, self.record.model)))

    async def _leave_plan_mode(self, mode: Mode) -> None:
        await self._set(mode.value, "")
        self._apply_mode()

    async def _save(self, record: LoopRecord) -> None:
        self.record = record
        await self._store.update_loop(
            self.journal.lease, model=record.model, options=record.options, title=record.title
        )

    def _switch_mode(self, event: Event) -> None:
        if isinstance(event.data, ModelCallStart | LoopParked):
            self._apply_mode()

    def _apply_mode(self) -> None:
        gate, mode = self.parts.gate, self.record.options.get("mode")
        if mode and mode != gate.settings.mode:
            gate.settings = replace(gate.settings, mode=Mode(mode))

    def _draft(self, data: Payload) -> Draft:
        return Draft.of(data, ROOT, self.parts.agent.history.turn)
