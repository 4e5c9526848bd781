"""The payload of each kind of event. docs/events.md is their reference.

A field that has its default value is not stored. So a new field needs a default, or the logs of
earlier releases could not be read.
"""

from typing import Any, ClassVar

from msgspec import Struct, convert

_KINDS: dict[str, type["Payload"]] = {}


class Payload(Struct, frozen=True, omit_defaults=True):
    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        _KINDS.setdefault(cls.kind, cls)


class Unknown(Payload, frozen=True):
    """A kind that a later release added."""

    kind = ""


class UserInput(Payload, frozen=True):
    kind = "user.input"
    turn: int
    # What the model gets.
    content: str
    # What the user typed, if that was something else, such as a slash call.
    typed: str = ""
    # `fuse` if fuse wrote the message.
    by: str = ""
    # The model gets it only with the `user.input.ready` that follows, if one does.
    held: bool = False
    # As `data:` URLs.
    images: tuple[str, ...] = ()
    # The attached paths. A call of its own reads each.
    files: tuple[str, ...] = ()
    # The JSON Schema that the answer must fit.
    output_schema: str = ""


class TurnStart(Payload, frozen=True):
    kind = "turn.start"
    turn: int


class TurnEnd(Payload, frozen=True):
    kind = "turn.end"
    turn: int


class ModelCallStart(Payload, frozen=True):
    kind = "model.call.start"
    model: str
    msg_count: int


class ModelDelta(Payload, frozen=True):
    kind = "model.delta"
    text: str
    thinking: str = ""


class ModelRetry(Payload, frozen=True):
    kind = "model.retry"
    reason: str
    wait_seconds: float
    outcome: str


class RequestedCall(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    args: dict[str, Any]
    provider_state: dict[str, Any] = {}


class ModelCallEnd(Payload, frozen=True):
    kind = "model.call.end"
    content: str
    tool_calls: list[RequestedCall]
    model: str
    model_id: str
    input_tokens: int
    output_tokens: int
    attempts: int
    # The output limit cut the reply short.
    truncated: bool = False
    provider_state: dict[str, Any] = {}
    cost_usd: float | None = None
    thinking: str = ""
    # The parts of `input_tokens` that were read from the provider's cache, and written to it.
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    # The journal adds the loop's running totals.
    total_tokens: int | None = None
    total_cost_usd: float | None = None
    total_input_tokens: int = 0
    total_cached_tokens: int = 0


class ContextSummarized(Payload, frozen=True):
    kind = "context.summarize"
    turn_start: int
    turn_end: int
    tokens_before: int
    tokens_after: int
    tokens_spent: int
    summary: str
    # How many of the newest messages stay after the summary.
    kept: int
    cost_usd: float | None = None
    total_tokens: int | None = None
    total_cost_usd: float | None = None


class ToolCalled(Payload, frozen=True):
    kind = "tool.call"
    id: str
    name: str
    args: dict[str, Any]
    # `user` and the command that they typed after `!`, or `attachment` and the path after `@`.
    by: str = ""
    command: str = ""


class ToolOutput(Payload, frozen=True):
    """What a running command has printed. The model gets it only if the call is cut short."""

    kind = "tool.output"
    id: str
    text: str
    # After an interrupt: the output from its start, in place of the earlier events' text.
    whole: bool = False


class ToolReturned(Payload, frozen=True):
    kind = "tool.result"
    id: str
    name: str
    result: str
    is_error: bool
    outcome: str
    by: str = ""
    command: str = ""
    # As `data:` URLs.
    images: tuple[str, ...] = ()
    # The rest is for the user, and the model does not get it.
    diff: str | None = None
    exit_code: int | None = None
    sources: list[dict[str, str]] | None = None
    failure: str | None = None
    http_status: int | None = None
    # The job whose end the result reports.
    ended_job: int | None = None


class JobStarted(Payload, frozen=True):
    kind = "job.start"
    id: int
    command: str


class JobEnded(Payload, frozen=True):
    kind = "job.end"
    id: int
    command: str
    # Completes "Job 1 ...".
    status: str
    exit_code: int | None = None


class ClassifierReport(Struct, frozen=True):
    model: str
    verdict: str
    outcome: str
    cached: bool
    seconds: float


class PermissionDecision(Payload, frozen=True, kw_only=True):
    kind = "permission.decision"
    tool_call_id: str
    tool: str
    mode: str
    verdict: str
    layer: str
    reason: str
    decided_by: str
    classifier: ClassifierReport | None
    command: str
    # An ask that a crash left open is withdrawn without these three.
    rule: str | None = None
    source: str | None = None
    audit_seq: int | None = None
    # Ties an answer to its ask.
    ask_id: str = ""
    # What the answer allowed for the rest of the session.
    granted: list[str] | None = None


class JudgedSegment(Struct, frozen=True):
    text: str
    verdict: str
    reason: str
    span: tuple[int, int] | None


class ApprovalRequest(PermissionDecision, frozen=True, kw_only=True):
    """A decision to ask, which waits for a person."""

    waiting: bool
    args: dict[str, Any]
    label: str
    segments: list[JudgedSegment]
    diff: str
    options: list[str]
    # The patterns that the answer `always` would save.
    always: list[str]


class QuestionOption(Struct, frozen=True):
    label: str
    description: str


class QuestionAsked(Payload, frozen=True, rename={"multi_select": "multiSelect"}):
    kind = "question.ask"
    ask_id: str
    question: str
    header: str
    options: list[QuestionOption]
    multi_select: bool
    label: str
    # The question is a plan, and an answer's `advice` is the user's own version of it.
    plan: bool = False


class QuestionAnswered(Payload, frozen=True):
    kind = "question.answer"
    ask_id: str
    choices: list[str]


class SpawnStart(Payload, frozen=True):
    kind = "spawn.start"
    child_node_id: str
    label: str
    task: str
    # How many children the loop has started, this one included.
    number: int
    tool_call_id: str


class SpawnDone(Payload, frozen=True):
    kind = "spawn.done"
    child_node_id: str
    label: str
    result: str
    err: str


class SandboxStart(Payload, frozen=True):
    kind = "sandbox.start"
    outcome: str
    seconds: float
    level: str = "full"


class SandboxBlock(Payload, frozen=True):
    kind = "sandbox.block"
    reason: str


class AccessGranted(Payload, frozen=True):
    """A person has widened the sandbox, for the rest of the conversation."""

    kind = "access.grant"
    # `read`, `write`, `host_port` or `publish_port`.
    access: str
    # A real path, or a port.
    value: str


class WorkspaceUndo(Payload, frozen=True):
    kind = "workspace.undo"
    paths: list[str]


class Notice(Payload, frozen=True):
    """For the user only."""

    kind = "notice"
    text: str


class LoopSettings(Payload, frozen=True):
    kind = "loop.settings"
    mode: str
    model: str


class RepetitionDetected(Payload, frozen=True):
    kind = "loop.detector.trip"
    turn: int
    reason: str


class RequestFailed(Payload, frozen=True):
    kind = "error"
    err: str
    turn: int
    outcome: str
    cause: str = ""


class LoopParked(Payload, frozen=True):
    kind = "loop.parked"
    turn: int
    content: str
    status: str


class LoopFinished(Payload, frozen=True):
    kind = "loop.finished"
    status: str
    content: str


def decode(kind: str, stored: dict[str, Any]) -> Payload:
    """Ignores the fields that it does not know."""
    shape = _KINDS.get(kind, Unknown)
    if shape is PermissionDecision and stored.get("waiting"):
        shape = ApprovalRequest
    return convert(stored, shape)
