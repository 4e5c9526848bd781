"""The steps that one agent has open, and what each adds to the metrics when it ends."""

from fuse_daemon.features.telemetry.signals import Signals
from fuse_daemon.features.telemetry.steps import Step, begin


class Activity:
    def __init__(self, signals: Signals, life: Step) -> None:
        # The root's run, or a child's spawn.
        self.life = life
        self.turn: Step | None = None
        self.attempt: Step | None = None
        self.tools: dict[str, Step] = {}
        self.cut_short = False
        self._signals, self._metrics, self._tenant = signals, signals.metrics, life.tenant
        self._model, self._attempts, self._call_started = "", 0, 0

    def begin_turn(self, number: int) -> Step:
        self.end_turn("error")
        self.turn = self._signals.began(self._begin("turn", {"turn": number}))
        return self.turn

    def end_turn(self, outcome: str) -> None:
        self.end_call(outcome)
        for call_id in [*self.tools]:
            self.end_tool(call_id, outcome)
        if self.turn:
            self.turn.finish(outcome, self.life.error_category)
            self._signals.ended(self.turn)
        self.turn, self.cut_short = None, False

    def begin_call(self, model: str) -> Step:
        # One is still open if the context overflowed, and this is the call after compaction.
        self.end_call("error")
        self._model, self._attempts = model, 0
        attempt = self._next_attempt()
        self._call_started = attempt.started
        return attempt

    def retry(self, outcome: str, wait_seconds: float) -> Step | None:
        if failed := self.attempt:
            failed.finish(outcome, "model")
            self._signals.export(failed)
            self._next_attempt().started += int(wait_seconds * 1e9)
        return failed

    def spend(self, input_tokens: int, output_tokens: int) -> None:
        for direction, tokens in ("input", input_tokens), ("output", output_tokens):
            self._metrics.add(("model_tokens_total", self._tenant, self._model, direction), tokens)
        if self.attempt:
            self.attempt.facts |= {"input_tokens": input_tokens, "output_tokens": output_tokens}

    def end_call(self, outcome: str) -> Step | None:
        attempt, self.attempt = self.attempt, None
        if attempt:
            attempt.finish(outcome, "" if outcome == "cancelled" else "model")
            labels, context = (self._tenant, self._model, outcome), attempt.context
            seconds = max(attempt.ended - self._call_started, 0) / 1e9
            self._metrics.add(("model_calls_total", *labels))
            self._metrics.observe(("model_call_duration_seconds", *labels), seconds, context)
            self._metrics.observe(("model_call_attempts", *labels), self._attempts, context)
            self._signals.export(attempt)
        return attempt

    def begin_tool(self, call_id: str, tool: str) -> Step:
        step = self.tools[call_id] = self._begin("tool", {"tool": tool})
        return step

    def end_tool(self, call_id: str, outcome: str) -> Step | None:
        """Ends a tool call's step. Returns None if this instance never saw the call begin."""
        self.cut_short |= outcome == "cancelled"
        if step := self.tools.pop(call_id, None):
            category = "permission" if step.facts.get("verdict") == "deny" else "tool"
            step.finish(outcome, "" if outcome == "cancelled" else category)
            labels = self._tenant, str(step.facts["tool"]), outcome
            self._metrics.add(("tool_calls_total", *labels))
            key = ("tool_call_duration_seconds", *labels)
            self._metrics.observe(key, step.seconds, step.context)
            self._signals.export(step)
        return step

    def end(self, outcome: str, category: str = "") -> Step:
        # A turn still open under an agent that succeeded is a repair that failed.
        self.end_turn("error" if outcome == "success" else outcome)
        life = self.life
        life.finish(outcome, category)
        if life.operation == "run":
            self._signals.ended(life)
        else:
            self._metrics.add(("spawn_operations_total", self._tenant, outcome))
            key = "spawn_operation_duration_seconds", self._tenant, outcome
            self._metrics.observe(key, life.seconds, life.context)
            self._signals.export(life)
        return life

    def _next_attempt(self) -> Step:
        self._attempts += 1
        self.attempt = self._begin("model", {"model": self._model, "attempt": self._attempts})
        return self.attempt

    def _begin(self, operation: str, facts: dict[str, str | int]) -> Step:
        life = self.life
        step = begin(
            operation, life.tenant, life.loop_id, life.node_id, (self.turn or life).context
        )
        step.facts = facts
        return step
