"""Folds one loop's events into steps.

Invariant: what leaves a payload is a number, a word of a closed set, or an admitted label. Ids of
tool calls, which a model chooses, are only keys.
"""

from collections import deque
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from typing import Any

from fuse_daemon.core.events import ROOT, Event
from fuse_daemon.core.payloads import (
    ApprovalRequest,
    ContextSummarized,
    LoopFinished,
    LoopParked,
    ModelCallEnd,
    ModelCallStart,
    ModelRetry,
    Payload,
    PermissionDecision,
    RepetitionDetected,
    RequestFailed,
    SandboxBlock,
    SandboxStart,
    SpawnDone,
    SpawnStart,
    ToolCalled,
    ToolReturned,
    TurnEnd,
    TurnStart,
    UserInput,
)
from fuse_daemon.features.telemetry.activity import Activity
from fuse_daemon.features.telemetry.logs import LogLine
from fuse_daemon.features.telemetry.signals import Signals
from fuse_daemon.features.telemetry.steps import Fields, SpanContext, Step, begin
from fuse_policy.patterns import HTTP
from fuse_policy.types import NETWORK, Layer, Verdict

# The line's severity, the step that the event belongs to, and more fields.
Note = tuple[str, Step | None, Fields]
_OUTCOMES = frozenset({"success", "error", "timeout", "cancelled"})
_VERDICTS = frozenset(verdict.value for verdict in Verdict)
_LAYERS = frozenset(layer.value for layer in Layer)
_STATUSES = {"done": "success", "cancelled": "cancelled"}
_CHANNELS = {NETWORK: "sandbox", HTTP: "sandbox", "web_fetch": "web_fetch"}
_MAX_LINKS = 32


def _among(words: Container[str], word: str) -> str:
    return word if word in words else "other"


def _failure(data: ModelRetry | RequestFailed) -> str:
    return "timeout" if data.outcome == "timeout" else "error"


class LoopTrace:
    def __init__(
        self, signals: Signals, tenant: str, loop_id: str, caller: SpanContext | None
    ) -> None:
        self.tenant, self.loop_id = tenant, loop_id
        # The start or sends whose input has not been logged yet.
        self.callers = deque([caller] if caller else [], _MAX_LINKS)
        self._store_failed = False
        self._signals, self._metrics = signals, signals.metrics
        self._agents: dict[str, Activity] = {}
        self._asks: set[str] = set()

    def context(self, node_id: str, call_id: str = "") -> SpanContext | None:
        """The innermost open step of an agent, or one of its tool calls."""
        if agent := self._agents.get(node_id):
            step = agent.tools.get(call_id) if call_id else agent.attempt
            return (step or agent.turn or agent.life).context
        return None

    @contextmanager
    def storing(self, operation: str) -> Iterator[None]:
        root = self._agents.get(ROOT.id)
        parent = (
            (root.turn or root.life).context if root else next(iter(self.callers), SpanContext())
        )
        step, outcome = begin(operation, self.tenant, self.loop_id, "", parent), "cancelled"
        try:
            yield
            outcome = "success"
        except Exception:
            outcome = "error"
            raise
        finally:
            self._store_failed = outcome == "error"
            step.finish(outcome, "store")
            self._signals.export(step)

    def apply(self, event: Event) -> None:
        severity, step, more = _HANDLERS.get(event.kind, LoopTrace._other)(self, event, event.data)
        if self._signals.logs.wants(severity, self.tenant, self.loop_id):
            fields: Fields = {"node_id": event.node_id, "sequence": event.seq}
            fields |= step.fields() | more if step else more
            context = step.context if step else self.context(event.node_id) or SpanContext()
            line = LogLine(
                severity, "event", event.kind, self.tenant, self.loop_id, context, fields
            )
            self._signals.logs.put(line)

    def resume(self) -> None:
        """Begins a run, unless one is open."""
        if ROOT.id not in self._agents:
            parent = self._signals.trace(self.callers.popleft() if self.callers else None)
            run = self._signals.began(begin("run", self.tenant, self.loop_id, ROOT.id, parent))
            self._agents[ROOT.id] = Activity(self._signals, run)

    def close(self) -> None:
        self._end_run(*(("error", "store") if self._store_failed else ("cancelled", "released")))
        self._metrics.add(("approvals_waiting", self.tenant), -len(self._asks))

    def _agent(self, event: Event) -> Activity:
        self.resume()
        return self._agents[event.node_id]

    def _end_run(self, outcome: str, category: str = "") -> Step | None:
        step = None
        # Newest first, so children end before their parents and the root comes last.
        while self._agents:
            step = self._agents.popitem()[1].end(outcome, category)
        return step

    def _other(self, event: Event, data: Payload) -> Note:
        return "debug", None, {}

    def _input(self, event: Event, data: UserInput) -> Note:
        life = self._agent(event).life
        if not event.depth:
            life.links = (*life.links, *self.callers)[:_MAX_LINKS]
            self.callers.clear()
        return "info", life, {}

    def _turn_start(self, event: Event, data: TurnStart) -> Note:
        return "debug", self._agent(event).begin_turn(event.turn), {}

    def _turn_end(self, event: Event, data: TurnEnd) -> Note:
        agent = self._agents.get(event.node_id)
        turn = agent.turn if agent else None
        # Of a turn cut short, only a later event says whether by an error or by the user.
        if agent and not (agent.attempt or agent.cut_short):
            agent.end_turn("success")
        return "debug", turn, {}

    def _model_start(self, event: Event, data: ModelCallStart) -> Note:
        model = self._signals.admitted["model"].label(data.model)
        return "debug", self._agent(event).begin_call(model), {}

    def _model_retry(self, event: Event, data: ModelRetry) -> Note:
        wait = data.wait_seconds
        return "warn", self._agent(event).retry(_failure(data), wait), {}

    def _model_end(self, event: Event, data: ModelCallEnd) -> Note:
        agent = self._agent(event)
        agent.spend(data.input_tokens, data.output_tokens)
        return "info", agent.end_call("success"), {}

    def _summary(self, event: Event, data: ContextSummarized) -> Note:
        spent = data.tokens_spent
        self._metrics.add(("compaction_tokens_total", self.tenant), spent)
        return "info", None, {"tokens": spent}

    def _tool_call(self, event: Event, data: ToolCalled) -> Note:
        tool = self._signals.admitted["tool"].label(data.name)
        return "debug", self._agent(event).begin_tool(data.id, tool), {}

    def _tool_result(self, event: Event, data: ToolReturned) -> Note:
        outcome = _among(_OUTCOMES, data.outcome)
        agent = self._agents.get(event.node_id)
        step = agent.end_tool(data.id, outcome) if agent else None
        return "warn" if outcome in ("error", "timeout") else "info", step, {"outcome": outcome}

    def _decision(self, event: Event, data: PermissionDecision) -> Note:
        tenant, add = self.tenant, self._metrics.add
        verdict, layer = _among(_VERDICTS, data.verdict), _among(_LAYERS, data.layer)
        add(("permission_decisions_total", tenant, verdict, layer))
        if (opinion := data.classifier) and not opinion.cached:
            outcome = _among(_OUTCOMES, opinion.outcome)
            add(("permission_classifier_replies_total", tenant, outcome))
        if (channel := _CHANNELS.get(data.tool)) and verdict != "ask":
            add(("egress_decisions_total", tenant, channel, verdict))
        if ask_id := data.ask_id:
            before = len(self._asks)
            (self._asks.add if isinstance(data, ApprovalRequest) else self._asks.discard)(ask_id)
            add(("approvals_waiting", tenant), len(self._asks) - before)
        agent = self._agents.get(event.node_id)
        step = agent.tools.get(data.tool_call_id) if agent else None
        ruling = {"verdict": verdict, "decision_layer": layer}
        if step:
            step.facts |= ruling
        return "warn" if verdict == "deny" else "info", step, {**ruling}

    def _spawn_start(self, event: Event, data: SpawnStart) -> Note:
        parent, child_id = self._agent(event), data.child_node_id
        call = parent.tools.get(data.tool_call_id) or parent.life
        step = begin("spawn", self.tenant, self.loop_id, child_id, call.context)
        self._agents[child_id] = Activity(self._signals, step)
        return "info", step, {}

    def _spawn_done(self, event: Event, data: SpawnDone) -> Note:
        outcome = {"": "success", "cancelled": "cancelled"}.get(data.err, "error")
        child = self._agents.pop(data.child_node_id, None)
        return "warn" if outcome == "error" else "info", child.end(outcome) if child else None, {}

    def _sandbox_start(self, event: Event, data: SandboxStart) -> Note:
        outcome = _among(_OUTCOMES, data.outcome)
        self._metrics.add(("sandbox_starts_total", self.tenant, outcome))
        key = "sandbox_start_duration_seconds", self.tenant, outcome
        self._metrics.observe(key, data.seconds, self.context(ROOT.id))
        return "info" if outcome == "success" else "error", None, {"outcome": outcome}

    def _sandbox_block(self, event: Event, data: SandboxBlock) -> Note:
        reason = _among(("network", "read", "write"), data.reason)
        self._metrics.add(("sandbox_blocks_total", self.tenant, reason))
        return "warn", None, {"reason": reason}

    def _trip(self, event: Event, data: RepetitionDetected) -> Note:
        self._agent(event).life.error_category = "repetition"
        return "warn", None, {}

    def _error(self, event: Event, data: RequestFailed) -> Note:
        agent = self._agent(event)
        category = agent.life.error_category or ("model" if agent.attempt else "loop")
        agent.life.error_category = category
        agent.end_call(_failure(data))
        agent.end_turn("error")
        return "error", agent.life, {"outcome": "error", "error_category": category}

    def _rest(self, event: Event, data: LoopParked | LoopFinished) -> Note:
        outcome = _STATUSES.get(data.status, "error")
        return "info", self._end_run(outcome), {"outcome": outcome}


_HANDLERS: dict[str, Callable[[LoopTrace, Event, Any], Note]] = {
    UserInput.kind: LoopTrace._input,
    TurnStart.kind: LoopTrace._turn_start,
    TurnEnd.kind: LoopTrace._turn_end,
    ModelCallStart.kind: LoopTrace._model_start,
    ModelRetry.kind: LoopTrace._model_retry,
    ModelCallEnd.kind: LoopTrace._model_end,
    ContextSummarized.kind: LoopTrace._summary,
    ToolCalled.kind: LoopTrace._tool_call,
    ToolReturned.kind: LoopTrace._tool_result,
    PermissionDecision.kind: LoopTrace._decision,
    SpawnStart.kind: LoopTrace._spawn_start,
    SpawnDone.kind: LoopTrace._spawn_done,
    SandboxStart.kind: LoopTrace._sandbox_start,
    SandboxBlock.kind: LoopTrace._sandbox_block,
    RepetitionDetected.kind: LoopTrace._trip,
    RequestFailed.kind: LoopTrace._error,
    LoopParked.kind: LoopTrace._rest,
    LoopFinished.kind: LoopTrace._rest,
}
