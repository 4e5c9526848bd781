"""Steps, from which metrics, spans and logs are made. None holds text from an event."""

import re
import time
from random import getrandbits
from typing import NamedTuple

from msgspec import Struct, field

Fields = dict[str, str | int | float]
_TRACEPARENT = re.compile(r"([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")


class SpanContext(NamedTuple):
    """A place in a trace. With traces off, the ids are 0."""

    trace_id: int = 0
    span_id: int = 0
    sampled: bool = False

    def child(self) -> "SpanContext":
        return (
            SpanContext(self.trace_id, getrandbits(64) or 1, self.sampled)
            if self.trace_id
            else self
        )

    def traceparent(self) -> str:
        return f"00-{self.trace_id:032x}-{self.span_id:016x}-{self.sampled:02x}"


def parse_traceparent(header: str) -> SpanContext | None:
    """Parses a W3C `traceparent` header. A malformed one starts a new trace."""
    found = _TRACEPARENT.fullmatch(header)
    if not found or found[1] == "ff" or (found[1] == "00" and found[5]):
        return None
    context = SpanContext(int(found[2], 16), int(found[3], 16), bool(int(found[4], 16) & 1))
    return context if context.trace_id and context.span_id else None


class Step(Struct):
    """Work with a start and an end: an RPC, run, turn, model attempt, tool call, child or write."""

    operation: str
    tenant: str
    loop_id: str
    node_id: str
    context: SpanContext
    parent_id: int
    # Nanoseconds since the epoch.
    started: int
    ended: int = 0
    outcome: str = ""
    error_category: str = ""
    # Admitted label values and numbers only.
    facts: dict[str, str | int] = field(default_factory=dict)
    # Sends that joined a run which was already under way.
    links: tuple[SpanContext, ...] = ()

    def finish(self, outcome: str, error_category: str = "") -> None:
        self.ended = time.time_ns()
        # The clock may have been set back, and a retry's wait may have been cut short.
        self.started = min(self.started, self.ended)
        self.outcome = outcome
        self.error_category = "" if outcome == "success" else self.error_category or error_category

    @property
    def seconds(self) -> float:
        return (self.ended - self.started) / 1e9

    def fields(self) -> Fields:
        """Returns the step as the fields of a log line."""
        fields: Fields = {"operation": self.operation, **self.facts}
        if self.outcome:
            fields["outcome"], fields["error_category"] = self.outcome, self.error_category
            fields["duration_seconds"] = round(self.seconds, 6)
        return fields


def begin(operation: str, tenant: str, loop_id: str, node_id: str, parent: SpanContext) -> Step:
    return Step(operation, tenant, loop_id, node_id, parent.child(), parent.span_id, time.time_ns())
