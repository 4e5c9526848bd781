import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuse_daemon.services.models.base import (
    AssistantMessage,
    ToolCall,
    ToolMessage,
    ToolSpec,
)
from fuse_daemon.services.models.wire.names import ToolNames
from tests.support.model_calls import Watcher, answered, ask, converse
from tests.support.scripted_model import DONE, Answer, call, delta, fail, raw, say

pytestmark = pytest.mark.anyio
MARKER = b',"cache_control":{"type":"ephemeral"}'


async def test_a_request_carries_the_model_the_key_and_the_limit(server, open_model):
    server.respond(lambda request: say("hi"))
    model = await open_model(gateway={"key": "sk-gateway-1234"}, max_tokens=500)
    for limit in (None, 20, 900):
        await model.complete(ask(max_tokens=limit, headers={"traceparent": "00-1"}))
    assert [request["max_tokens"] for request in server.requests] == [500, 20, 500]
    assert server.requests[0]["model"] == "scripted"
    assert server.requests[0]["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "go"},
    ]
    assert server.headers[0]["authorization"] == "Bearer sk-gateway-1234"
    assert server.headers[0]["traceparent"] == "00-1"


async def test_each_request_begins_with_the_bytes_of_the_one_before(server, open_model):
    server.respond(lambda request: call("bash", command="é"))
    history = await converse(await open_model(), 4)
    # As after a restart.
    await (await open_model()).complete(ask(*history))
    for earlier, later in zip(server.bodies, server.bodies[1:], strict=False):
        assert later.startswith(earlier[: earlier.rindex(b'],"max_tokens"')])
    assert MARKER not in server.bodies[-1]


async def test_claude_gets_cache_markers_and_nothing_else_moves(server, open_model):
    server.respond(lambda request: call("bash", command="ls"))
    await converse(await open_model(id="claude/sonnet"), 3)
    system, *middle, last = server.requests[-1]["messages"]
    assert system["content"][0]["cache_control"] == last["cache_control"] == {"type": "ephemeral"}
    assert "cache_control" not in json.dumps(middle)
    earlier, later = (body.replace(MARKER, b"") for body in server.bodies[1:])
    assert later.startswith(earlier[: earlier.rindex(b'],"max_tokens"')])


async def test_a_message_is_encoded_once(server, open_model):
    server.respond(lambda request: say("ok"))
    model, args = await open_model(), {"command": "first"}
    history = [AssistantMessage("", (ToolCall("a", "bash", args),)), ToolMessage("a", "bash", "")]
    await model.complete(ask(*history))
    args["command"] = "second"
    await model.complete(ask(*history))
    assert server.bodies[0] == server.bodies[1]


async def test_malformed_arguments_are_replayed_as_an_empty_object(server, open_model):
    server.script(Answer(tool_calls=(("bash", '{"command": "rm'),)), say("sorry"))
    await converse(await open_model(), 2)
    (replayed,) = server.requests[1]["messages"][2]["tool_calls"]
    assert replayed["function"] == {"name": "bash", "arguments": "{}"}


@pytest.mark.parametrize("field", ["provider_specific_fields", "extra_content"])
async def test_provider_state_goes_back_to_the_same_model_only(server, open_model, field):
    long_id, signature = "call__thought__" + "A" * 80, {"thought_signature": "signed"}
    fragment = {"id": long_id, "function": {"name": "bash"}, field: signature}
    server.script(raw(delta(reasoning_content="pondered", tool_calls=[fragment]), DONE))
    server.respond(lambda request: say("ok"))
    history = await converse(await open_model(), 2)
    await (await open_model(id="other")).complete(ask(*history))

    own = server.requests[1]["messages"][2]
    assert own["reasoning_content"] == "pondered"
    assert (own["tool_calls"][0]["id"], own["tool_calls"][0][field]) == (long_id, signature)
    assert not re.search(b"pondered|signed|thought", server.bodies[2])
    foreign, result = server.requests[2]["messages"][2:4]
    assert foreign["tool_calls"][0]["id"] == result["tool_call_id"]


async def test_ids_stay_unique_when_a_provider_repeats_them(server, open_model):
    fragment = {"id": "call_0", "function": {"name": "bash"}}
    server.respond(lambda request: raw(delta(tool_calls=[fragment]), DONE))
    history = await converse(await open_model(), 2)
    history += answered(await (await open_model()).complete(ask(*history)))
    ids = [message.call_id for message in history if isinstance(message, ToolMessage)]
    assert ids[0] == "call_0"
    assert len(set(ids)) == 3


async def test_tool_names_are_mapped_and_mapped_back(server, open_model):
    names = ["mcp:git/log", "mcp:a_b/c", "mcp:a/b_c", "mcp:s/" + "x" * 70, "mcp:s/" + "x" * 71]

    def call_each(request):
        return Answer(tool_calls=tuple((t["function"]["name"], {}) for t in request["tools"]))

    server.script(call_each)
    reply = await (await open_model()).complete(ask(tools=[ToolSpec(n, "", {}) for n in names]))
    assert server.requests[0]["tools"][0]["function"]["name"] == "mcp_git_log"
    assert [call.name for call in reply.message.tool_calls] == names


@given(st.lists(st.text("a_:/1é", max_size=4) | st.text(min_size=60, max_size=70), unique=True))
def test_any_names_become_legal_and_distinct(given_names):
    names = ToolNames()
    mapped = [names.to_wire(name) for name in given_names]
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in mapped)
    assert [names.from_wire(name) for name in mapped] == given_names


WITH_IMAGE = [
    AssistantMessage("", (ToolCall("a", "shot", {}), ToolCall("b", "bash", {}))),
    ToolMessage("a", "shot", "a picture", images=("data:image/png;base64,AAAA",)),
    ToolMessage("b", "bash", "ok"),
]


async def test_images_follow_the_last_result_of_their_reply(server, open_model):
    server.script(say("a cat"))
    await (await open_model()).complete(ask(*WITH_IMAGE))
    messages = server.requests[0]["messages"]
    assert [message["role"] for message in messages[1:]] == ["assistant", "tool", "tool", "user"]
    assert messages[-1]["content"][1]["image_url"] == {"url": "data:image/png;base64,AAAA"}


async def test_a_text_only_model_goes_on_without_images(server, open_model):
    server.script(fail(400, "content must be a string"), say("ok"), say("ok"))
    model, watcher = await open_model(), Watcher()
    for _ in range(2):
        await model.complete(ask(*WITH_IMAGE), watcher)
    assert [b"image_url" in body for body in server.bodies] == [True, False, False]
    assert watcher.notices == ["`main` refuses images, so it gets text only."]


async def test_fields_that_a_server_refuses_are_adapted(server, open_model):
    server.script(
        fail(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
        fail(422, {"detail": [{"loc": ["body", "stream_options"], "msg": "not permitted"}]}),
        say("ok"),
    )
    await (await open_model()).complete(ask(tools=()))
    assert set(server.requests[-1]) == {"model", "stream", "messages", "max_completion_tokens"}
