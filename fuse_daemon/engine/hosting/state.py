"""What a loop is doing, folded from its events."""

from collections.abc import Container

from msgspec import Struct, field

from fuse_daemon.core.events import Draft, Event, Json, Node
from fuse_daemon.engine.tool import ToolResult

_MAY_HAVE_RUN = "This call was interrupted, may have run in whole or in part: check before a retry."
_NOT_RUN = "This call was interrupted before it ran."


class _OpenCall(Struct):
    reply: Event
    names: Json
    allowed: bool = False


class LoopState(Struct):
    last_seq: int = 0
    total_tokens: int = 0
    total_cost_usd: float | None = None
    context_tokens: int = 0
    grants: set[str] = field(default_factory=set)
    # The events that wait for a person, by ask id.
    asks: dict[str, Event] = field(default_factory=dict)
    # The `spawn.start` of each live child, by node id.
    agents: dict[str, Event] = field(default_factory=dict)
    # The root's reply, if it was a final answer and nothing has followed it.
    answer: str | None = None
    in_request: bool = False
    _calls: dict[tuple[str, str], _OpenCall] = field(default_factory=dict)
    _turns: dict[str, Event] = field(default_factory=dict)

    def with_totals(self, draft: Draft) -> Draft:
        """Running totals travel in the events, so that the end of a log is enough to know them."""
        payload = draft.payload
        if draft.kind == "model.call.end":
            spent = payload["input_tokens"] + payload["output_tokens"]
        elif draft.kind == "context.summarize":
            spent = payload["tokens_spent"]
        else:
            return draft
        totals: Json = {"total_tokens": self.total_tokens + spent}
        if "cost_usd" in payload or self.total_cost_usd is not None:
            totals["total_cost_usd"] = (self.total_cost_usd or 0) + payload.get("cost_usd", 0)
        return Draft(draft.kind, payload | totals, draft.node, draft.turn)

    def apply(self, event: Event) -> None:
        self.last_seq = event.seq
        payload, root = event.payload, event.depth == 0
        match event.kind:
            case "user.input" if root:
                self.in_request, self.answer = True, None
            case "turn.start":
                self._turns[event.node_id] = event
            case "turn.end":
                self._turns.pop(event.node_id, None)
            case "model.call.end":
                self._take_totals(payload)
                for made in payload["tool_calls"]:
                    names = {"id": made["id"], "name": made["name"]}
                    self._calls[event.node_id, made["id"]] = _OpenCall(event, names)
                if root:
                    self.context_tokens = payload["input_tokens"] + payload["output_tokens"]
                    self.answer = None if payload["tool_calls"] else payload["content"]
            case "context.summarize":
                self._take_totals(payload)
                if root:
                    self.context_tokens = payload["tokens_after"]
            case "tool.call":
                names = {key: value for key, value in payload.items() if key != "args"}
                self._calls[event.node_id, payload["id"]] = _OpenCall(event, names)
            case "tool.result":
                self._calls.pop((event.node_id, payload["id"]), None)
            case "permission.decision" if payload.get("waiting"):
                self.asks[payload["ask_id"]] = event
            case "question.ask":
                self.asks[payload["ask_id"]] = event
            case "permission.decision" | "question.answer":
                self.asks.pop(payload.get("ask_id", ""), None)
                self.grants.update(payload.get("granted", ()))
                if call := self._calls.get((event.node_id, payload.get("tool_call_id", ""))):
                    call.allowed |= payload.get("verdict") == "allow"
            case "spawn.start":
                self.agents[payload["child_node_id"]] = event
            case "spawn.done":
                self.agents.pop(payload["child_node_id"], None)
            case "loop.parked":
                self.in_request = False
            case "loop.finished":
                self.in_request = False
                self.grants.clear()

    def loose_ends(self, still_waiting: Container[str] = ()) -> list[Draft]:
        """The events that close whatever an interrupt, an error or a crash left open.

        A background job's ask outlives the request, and is among those `still_waiting`.
        """
        drafts = [_withdrawn(ask) for id_, ask in self.asks.items() if id_ not in still_waiting]
        for call in self._calls.values():
            result = ToolResult(_MAY_HAVE_RUN if call.allowed else _NOT_RUN, "cancelled")
            drafts.append(_after(call.reply, "tool.result", call.names | result.to_json()))
        drafts += [
            _after(start, "turn.end", {"turn": start.turn}) for start in self._turns.values()
        ]
        for start in self.agents.values():
            names = {key: start.payload[key] for key in ("child_node_id", "label")}
            drafts.append(_after(start, "spawn.done", names | {"result": "", "err": "cancelled"}))
        # Children end before their parents.
        return sorted(drafts, key=lambda d: (-d.node.depth, d.kind != "spawn.done"))

    def _take_totals(self, payload: Json) -> None:
        self.total_tokens = payload["total_tokens"]
        self.total_cost_usd = payload.get("total_cost_usd")


def _after(event: Event, kind: str, payload: Json) -> Draft:
    return Draft(kind, payload, Node(event.node_id, event.parent_id, event.depth), event.turn)


def _withdrawn(ask: Event) -> Draft:
    if ask.kind == "question.ask":
        return _after(ask, "question.answer", {"ask_id": ask.payload["ask_id"], "choices": []})
    same = {key: ask.payload[key] for key in ("ask_id", "tool_call_id", "tool", "mode", "command")}
    outcome = {
        "verdict": "deny",
        "layer": "unattended",
        "reason": "interrupted before anyone answered",
        "decided_by": "policy",
        "classifier": None,
    }
    return _after(ask, "permission.decision", same | outcome)
