"""Folds one loop's events into steps.

Invariant: what leaves a payload is a number, a word of a closed set, or an admitted label. Ids of
tool calls, which a model chooses, are only keys.
"""

from collections import deque
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager

from fuse_daemon.core.events import ROOT, Event
from fuse_daemon.features.telemetry.activity import Activity
from fuse_daemon.features.telemetry.logs import LogLine
from fuse_daemon.features.telemetry.signals import Signals
from fuse_daemon.features.telemetry.steps import Fields, SpanContext, Step, begin
from fuse_policy.types import NETWORK, Layer, Verdict

# The line's severity, the step that the event belongs to, and more fields.
Note = tuple[str, Step | None, Fields]
_OUTCOMES = frozenset({"success", "error", "timeout", "cancelled"})
_VERDICTS = frozenset(verdict.value for verdict in Verdict)
_LAYERS = frozenset(layer.value for layer in Layer)
_STATUSES = {"done": "success", "cancelled": "cancelled"}
_CHANNELS = {NETWORK: "sandbox", "web_fetch": "web_fetch"}
_MAX_LINKS = 32


def _among(words: Container[str], word: str) -> str:
    return word if word in words else "other"


def _failure(event: Event) -> str:
    return "timeout" if event.payload.get("outcome") == "timeout" else "error"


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
        severity, step, more = _HANDLERS.get(event.kind, LoopTrace._other)(self, event)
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

    def _other(self, event: Event) -> Note:
        return "debug", None, {}

    def _input(self, event: Event) -> Note:
        life = self._agent(event).life
        if not event.depth:
            life.links = (*life.links, *self.callers)[:_MAX_LINKS]
            self.callers.clear()
        return "info", life, {}

    def _turn_start(self, event: Event) -> Note:
        return "debug", self._agent(event).begin_turn(event.turn), {}

    def _turn_end(self, event: Event) -> Note:
        agent = self._agents.get(event.node_id)
        turn = agent.turn if agent else None
        # Of a turn cut short, only a later event says whether by an error or by the user.
        if agent and not (agent.attempt or agent.cut_short):
            agent.end_turn("success")
        return "debug", turn, {}

    def _model_start(self, event: Event) -> Note:
        model = self._signals.admitted["model"].label(event.payload["model"])
        return "debug", self._agent(event).begin_call(model), {}

    def _model_retry(self, event: Event) -> Note:
        wait = float(event.payload["wait_seconds"])
        return "warn", self._agent(event).retry(_failure(event), wait), {}

    def _model_end(self, event: Event) -> Note:
        agent, payload = self._agent(event), event.payload
        agent.spend(int(payload["input_tokens"]), int(payload["output_tokens"]))
        return "info", agent.end_call("success"), {}

    def _summary(self, event: Event) -> Note:
        spent = int(event.payload["tokens_spent"])
        self._metrics.add(("compaction_tokens_total", self.tenant), spent)
        return "info", None, {"tokens": spent}

    def _tool_call(self, event: Event) -> Note:
        tool = self._signals.admitted["tool"].label(event.payload["name"])
        return "debug", self._agent(event).begin_tool(event.payload["id"], tool), {}

    def _tool_result(self, event: Event) -> Note:
        outcome = _among(_OUTCOMES, event.payload["outcome"])
        agent = self._agents.get(event.node_id)
        step = agent.end_tool(event.payload["id"], outcome) if agent else None
        return "warn" if outcome in ("error", "timeout") else "info", step, {"outcome": outcome}

    def _decision(self, event: Event) -> Note:
        payload, tenant, add = event.payload, self.tenant, self._metrics.add
        verdict, layer = _among(_VERDICTS, payload["verdict"]), _among(_LAYERS, payload["layer"])
        add(("permission_decisions_total", tenant, verdict, layer))
        if (opinion := payload.get("classifier")) and not opinion["cached"]:
            outcome = _among(_OUTCOMES, opinion["outcome"])
            add(("permission_classifier_replies_total", tenant, outcome))
        if (channel := _CHANNELS.get(payload["tool"])) and verdict != "ask":
            add(("egress_decisions_total", tenant, channel, verdict))
        if ask_id := payload.get("ask_id"):
            before = len(self._asks)
            (self._asks.add if payload.get("waiting") else self._asks.discard)(ask_id)
            add(("approvals_waiting", tenant), len(self._asks) - before)
        agent = self._agents.get(event.node_id)
        step = agent.tools.get(payload["tool_call_id"]) if agent else None
        ruling = {"verdict": verdict, "decision_layer": layer}
        if step:
            step.facts |= ruling
        return "warn" if verdict == "deny" else "info", step, {**ruling}

    def _spawn_start(self, event: Event) -> Note:
        parent, child_id = self._agent(event), event.payload["child_node_id"]
        call = parent.tools.get(event.payload["tool_call_id"]) or parent.life
        step = begin("spawn", self.tenant, self.loop_id, child_id, call.context)
        self._agents[child_id] = Activity(self._signals, step)
        return "info", step, {}

    def _spawn_done(self, event: Event) -> Note:
        outcome = {"": "success", "cancelled": "cancelled"}.get(event.payload["err"], "error")
        child = self._agents.pop(event.payload["child_node_id"], None)
        return "warn" if outcome == "error" else "info", child.end(outcome) if child else None, {}

    def _sandbox_start(self, event: Event) -> Note:
        outcome = _among(_OUTCOMES, event.payload["outcome"])
        self._metrics.add(("sandbox_starts_total", self.tenant, outcome))
        key = "sandbox_start_duration_seconds", self.tenant, outcome
        self._metrics.observe(key, float(event.payload["seconds"]), self.context(ROOT.id))
        return "info" if outcome == "success" else "error", None, {"outcome": outcome}

    def _sandbox_block(self, event: Event) -> Note:
        reason = _among(("network", "read", "write"), event.payload["reason"])
        self._metrics.add(("sandbox_blocks_total", self.tenant, reason))
        return "warn", None, {"reason": reason}

    def _trip(self, event: Event) -> Note:
        self._agent(event).life.error_category = "repetition"
        return "warn", None, {}

    def _error(self, event: Event) -> Note:
        agent = self._agent(event)
        category = agent.life.error_category or ("model" if agent.attempt else "loop")
        agent.life.error_category = category
        agent.end_call(_failure(event))
        agent.end_turn("error")
        return "error", agent.life, {"outcome": "error", "error_category": category}

    def _rest(self, event: Event) -> Note:
        outcome = _STATUSES.get(event.payload["status"], "error")
        return "info", self._end_run(outcome), {"outcome": outcome}


_HANDLERS: dict[str, Callable[[LoopTrace, Event], Note]] = {
    "user.input": LoopTrace._input,
    "turn.start": LoopTrace._turn_start,
    "turn.end": LoopTrace._turn_end,
    "model.call.start": LoopTrace._model_start,
    "model.retry": LoopTrace._model_retry,
    "model.call.end": LoopTrace._model_end,
    "context.summarize": LoopTrace._summary,
    "tool.call": LoopTrace._tool_call,
    "tool.result": LoopTrace._tool_result,
    "permission.decision": LoopTrace._decision,
    "spawn.start": LoopTrace._spawn_start,
    "spawn.done": LoopTrace._spawn_done,
    "sandbox.start": LoopTrace._sandbox_start,
    "sandbox.block": LoopTrace._sandbox_block,
    "loop.detector.trip": LoopTrace._trip,
    "error": LoopTrace._error,
    "loop.parked": LoopTrace._rest,
    "loop.finished": LoopTrace._rest,
}
