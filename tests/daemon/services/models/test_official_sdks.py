"""fuse's requests, and the scripted model's replies, against the providers' own SDKs."""

import json

import pytest

from fuse_daemon.services.models.base import ToolMessage, UserMessage
from tests.support.model_calls import ask, converse
from tests.support.official_sdks import read_reply, request_fault
from tests.support.scripted_model import APIS, call, calls, say, think
from tests.support.scripted_replies import render

IMAGE = "data:image/png;base64,AAAA"
WORK = calls(say("Looking."), call("bash", command="ls"))


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("api", "model_id"),
    [
        ("chat", "gpt-5.6"),
        ("responses", "gpt-5.6"),
        ("responses", "gpt-4.1"),
        ("messages", "claude-sonnet-5-5"),
        ("messages", "claude-haiku-4-5"),
    ],
)
async def test_each_request_is_within_the_sdks_types(server, open_model, api, model_id):
    # OpenAI's chat API has no field for thinking.
    server.respond(lambda request: WORK if api == "chat" else calls(think("Hm."), WORK))
    for effort in (None, "none", "minimal", "high", "max"):
        model = await open_model(**server.alias(api, id=model_id, effort=effort))
        *history, last = await converse(model, 2, ask(UserMessage("look", (IMAGE,))))
        history.append(ToolMessage(last.call_id, "bash", "", (IMAGE,), is_error=True))
        await model.complete(ask(*history, UserMessage("more"), tools=()))
    assert {request_fault(api, request) for request in server.requests} == {""}
    assert request_fault(api, server.requests[0] | {"made_up": 1})
    assert request_fault(api, json.loads(server.bodies[0].replace(b'"user"', b'"usr"')))


@pytest.mark.parametrize("api", APIS)
def test_the_sdk_reads_the_scripted_models_stream(api):
    _, events = render(api, calls(think("Hm."), WORK), {"model": "m", "messages": []}, 10, 0)
    lines = (f"event: {e.get('type', '')}\ndata: {json.dumps(e)}\n\n" for e in events)
    assert read_reply(api, "".join(lines).encode()) == ("Looking.", [{"command": "ls"}])
