"""What a loop is doing, folded from its events."""

from collections.abc import Container

from msgspec import Struct, field
from msgspec.structs import replace

from fuse_daemon.core.events import Draft, Event
from fuse_daemon.core.flow_payloads import FlowMarked
from fuse_daemon.core.payloads import (
    AccessGranted,
    ApprovalRequest,
    ContextSummarized,
    JobEnded,
    LoopFinished,
    LoopParked,
    ModelCallEnd,
    Payload,
    PermissionDecision,
    QuestionAnswered,
    QuestionAsked,
    SpawnDone,
    SpawnStart,
    ToolCalled,
    ToolOutput,
    ToolReturned,
    TurnEnd,
    TurnStart,
    UserInput,
)
from fuse_daemon.engine.tool import ToolResult
from fuse_policy.access import LASTING_GRANTS, access_grant

_MAY_HAVE_RUN = "This call was interrupted, may have run in whole or in part: check before a retry."
_NOT_RUN = "This call was interrupted before it ran."
_MAX_PRINTED = 32_000


class _OpenCall(Struct):
    # The event that named the call, for its agent and turn.
    origin: Event
    call: ToolCalled
    allowed: bool = False
    printed: str = ""


class LoopState(Struct):
    last_seq: int = 0
    total_tokens: int = 0
    total_cost_usd: float | None = None
    total_input_tokens: int = 0
    total_cached_tokens: int = 0
    context_tokens: int = 0
    grants: set[str] = field(default_factory=set)
    # The outside text for which the flow guard has marked the loop.
    marked_by: str = ""
    # The events that wait for a person, by ask id.
    asks: dict[str, Event] = field(default_factory=dict)
    # The `spawn.start` and the label of each live child, by node id.
    agents: dict[str, tuple[Event, str]] = field(default_factory=dict)
    # The root's reply, if it was a final answer and nothing has followed it.
    answer: str | None = None
    in_request: bool = False
    # The JSON Schema that this request's answer must fit.
    output_schema: str = ""
    # By job id: what the model has yet to hear of its end.
    job_news: dict[int, str] = field(default_factory=dict)
    _calls: dict[tuple[str, str], _OpenCall] = field(default_factory=dict)
    _turns: dict[str, Event] = field(default_factory=dict)

    def with_totals(self, draft: Draft) -> Draft:
        """Adds the running totals to an event, so that the end of a log is enough to know them."""
        if draft.kind not in (ModelCallEnd.kind, ContextSummarized.kind):
            return draft
        match data := draft.data:
            case ModelCallEnd():
                spent = data.input_tokens + data.output_tokens
                # A rate needs both sums from the same calls, so summaries are in neither.
                cached = self.total_cached_tokens + data.cached_tokens
                read = self.total_input_tokens + data.input_tokens
                data = replace(data, total_input_tokens=read, total_cached_tokens=cached)
            case ContextSummarized():
                spent = data.tokens_spent
            case _:
                return draft
        cost = self.total_cost_usd
        cost = cost if data.cost_usd is None else (cost or 0) + data.cost_usd
        data = replace(data, total_tokens=self.total_tokens + spent, total_cost_usd=cost)
        return Draft.of(data, draft.node, draft.turn)

    def apply(self, event: Event) -> None:
        self.last_seq = event.seq
        node, root = event.node_id, event.depth == 0
        match data := event.data:
            case UserInput() if root:
                self.output_schema = data.output_schema or (
                    self.output_schema if self.in_request else ""
                )
                self.in_request, self.answer = True, None
                if data.by == "fuse":
                    self.job_news = {
                        n: s for n, s in self.job_news.items() if s not in data.content
                    }
            case JobEnded():
                self.job_news[data.id] = f"[Job {data.id} (`{data.command}`) {data.status}.]"
            case TurnStart():
                self._turns[node] = event
            case TurnEnd():
                self._turns.pop(node, None)
            case ModelCallEnd():
                self._take_totals(data)
                self.total_input_tokens = data.total_input_tokens
                self.total_cached_tokens = data.total_cached_tokens
                for made in data.tool_calls:
                    self._calls[node, made.id] = _OpenCall(
                        event, ToolCalled(made.id, made.name, {})
                    )
                if root:
                    self.context_tokens = data.input_tokens + data.output_tokens
                    self.answer = None if data.tool_calls else data.content
            case ContextSummarized():
                self._take_totals(data)
                if root:
                    self.context_tokens = data.tokens_after
            case ToolCalled():
                self._calls[node, data.id] = _OpenCall(event, data)
            case ToolOutput() if call := self._calls.get((node, data.id)):
                call.printed = (
                    data.text if data.whole else (call.printed + data.text)[-_MAX_PRINTED:]
                )
            case ToolReturned():
                self._calls.pop((node, data.id), None)
                self.job_news.pop(data.ended_job or 0, None)
            case ApprovalRequest() | QuestionAsked():
                self.asks[data.ask_id] = event
            case QuestionAnswered():
                self.asks.pop(data.ask_id, None)
            case PermissionDecision():
                self.asks.pop(data.ask_id, None)
                self.grants.update(data.granted or ())
                if call := self._calls.get((node, data.tool_call_id)):
                    call.allowed |= data.verdict == "allow"
            case SpawnStart():
                self.agents[data.child_node_id] = event, data.label
            case SpawnDone():
                self.agents.pop(data.child_node_id, None)
            case LoopParked():
                self.in_request = False
            case LoopFinished():
                self.in_request = False
                # What widens the sandbox lasts as long as the conversation.
                self.grants -= {each for each in self.grants if not each.startswith(LASTING_GRANTS)}
            case FlowMarked():
                self.marked_by = data.source
            case AccessGranted():
                self.grants.add(access_grant(data.access, data.value))

    def loose_ends(self, still_waiting: Container[str] = ()) -> list[Draft]:
        """The events that close whatever an interrupt, an error or a crash left open.

        A background job's ask outlives the request, and is among those `still_waiting`.
        """
        asks = (ask for ask_id, ask in self.asks.items() if ask_id not in still_waiting)
        ends: list[tuple[Event, Payload]] = [(ask, _withdrawal(ask.data)) for ask in asks]
        for each in self._calls.values():
            text = _MAY_HAVE_RUN if each.allowed else _NOT_RUN
            if printed := each.printed.removesuffix("\n"):
                text = f"{printed}\n[{text}]"
            ends.append((each.origin, ToolResult(text, "cancelled").answering(each.call)))
        ends += [(start, TurnEnd(start.turn)) for start in self._turns.values()]
        for child, (start, label) in self.agents.items():
            ends.append((start, SpawnDone(child, label, result="", err="cancelled")))
        drafts = [Draft.of(data, origin.node, origin.turn) for origin, data in ends]
        # Children end before their parents.
        return sorted(drafts, key=lambda d: (-d.node.depth, d.kind != SpawnDone.kind))

    def _take_totals(self, data: ModelCallEnd | ContextSummarized) -> None:
        self.total_tokens, self.total_cost_usd = data.total_tokens or 0, data.total_cost_usd


def _withdrawal(ask: Payload) -> Payload:
    if isinstance(ask, QuestionAsked):
        return QuestionAnswered(ask.ask_id, [])
    assert isinstance(ask, ApprovalRequest)
    return PermissionDecision(
        ask_id=ask.ask_id,
        tool_call_id=ask.tool_call_id,
        tool=ask.tool,
        mode=ask.mode,
        command=ask.command,
        verdict="deny",
        layer="unattended",
        reason="interrupted before anyone answered",
        decided_by="policy",
        classifier=None,
    )
