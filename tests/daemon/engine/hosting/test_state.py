"""A log cut at any point can be closed, and then makes a conversation that a provider takes."""

from hypothesis import given
from hypothesis import strategies as st

from fuse_daemon.core.events import Draft, Event
from fuse_daemon.engine.agent.history import History
from fuse_daemon.engine.hosting.state import LoopState
from fuse_daemon.services.models.base import AssistantMessage, ToolMessage
from tests.support.events import payload


@st.composite
def logs(draw):
    drafts = [Draft("user.input", {"turn": 1, "content": "go"})]
    for turn in range(1, draw(st.integers(1, 4)) + 1):
        ids = [f"call-{turn}-{n}" for n in range(draw(st.integers(0, 3)))]
        reply = {"content": "so", "input_tokens": 1, "output_tokens": 1, "model_id": "m"}
        reply["tool_calls"] = [{"id": id_, "name": "bash", "args": {}} for id_ in ids]
        steps = [("turn.start", {"turn": turn}), ("model.call.end", reply)]
        steps += [("tool.call", {"id": id_, "name": "bash", "args": {}}) for id_ in ids]
        for id_ in draw(st.permutations(ids)):
            ask = {"ask_id": id_, "tool_call_id": id_, "tool": "bash", "mode": "", "command": ""}
            steps += [
                ("permission.decision", ask | {"waiting": True}),
                ("permission.decision", ask),
            ]
            steps.append(("tool.result", {"id": id_, "name": "bash", "result": "ok"}))
        steps.append(("turn.end", {"turn": turn}))
        drafts += [Draft(kind, payload(kind, **given), turn=turn) for kind, given in steps]
    return drafts[: draw(st.integers(1, len(drafts)))]


@given(logs())
def test_every_call_gets_one_result(drafts):
    state, history, kinds = LoopState(), History(1000), []

    def apply(draft):
        draft = state.with_totals(draft)
        event = Event(len(kinds) + 1, 0, "root", "", 0, draft.turn, draft.kind, draft.payload)
        kinds.append(draft.kind)
        state.apply(event)
        history.apply(event)

    for draft in drafts:
        apply(draft)
    for draft in state.loose_ends():
        apply(draft)

    assert state.loose_ends() == []
    assert kinds.count("turn.start") == kinds.count("turn.end")
    assert state.total_tokens == 2 * kinds.count("model.call.end")
    replies = [m for m in history.messages if isinstance(m, AssistantMessage)]
    assert len(replies) == kinds.count("model.call.end")
    results = [m.call_id for m in history.messages if isinstance(m, ToolMessage)]
    assert results == [call.id for reply in replies for call in reply.tool_calls]
    assert len(results) == kinds.count("tool.result")
