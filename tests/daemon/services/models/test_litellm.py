"""The real litellm in its child process. It starts slowly, so the tests share one."""

import json

import anyio
import psutil
import pytest

from fuse_daemon.services.models.base import ContextOverflow, ModelError, ToolMessage, UserMessage
from fuse_daemon.services.models.router import ModelRouter
from fuse_daemon.services.models.routes.environment import LOCAL_MODEL, PROVIDER, passed_on
from tests.support.model_calls import Opener, Watcher, ask
from tests.support.scripted_model import call, calls, fail, hang, raw, say

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def shared(tmp_path_factory):
    home = tmp_path_factory.mktemp("provider")
    async with ModelRouter() as router:
        yield router, home


@pytest.fixture
def provider(shared, server):
    def open_alias(model_id="openai/scripted", key="sk-provider-1234", base=server.url):
        return Opener(*shared, server.url)(
            provider="litellm",
            id=model_id,
            api_base=base,
            api_key_env="MINE",
            environment={"MINE": key},
        )

    return open_alias


async def test_each_loop_calls_the_provider_with_its_own_key(server, provider):
    server.respond(lambda request: calls(say("hi"), call("bash", command="ls")))
    for key in ("first", "second"):
        reply = await (await provider(key=key)).complete(ask(headers={"traceparent": "00-1"}))
    assert reply.message.content == "hi"
    assert [(c.name, c.args) for c in reply.message.tool_calls] == [("bash", {"command": "ls"})]
    assert [h["authorization"] for h in server.headers] == ["Bearer first", "Bearer second"]
    assert server.headers[0]["traceparent"] == "00-1"


async def test_a_providers_failures_read_like_a_gateways(server, provider):
    server.script(
        fail(429, headers={"retry-after-ms": "10"}),
        fail(401, "Incorrect key sk-provider-1234"),
        fail(400, "This model's maximum context length is 8 tokens"),
    )
    model, watcher = await provider(), Watcher()
    with pytest.raises(ModelError, match=r"Incorrect key \[redacted\].*likely cause: set MINE"):
        await model.complete(ask(), watcher)
    assert [wait for _, wait in watcher.retries] == [0.01]
    with pytest.raises(ContextOverflow):
        await model.complete(ask())


@pytest.mark.parametrize("name", ["openai", "anthropic"])
async def test_a_missing_key_is_named_and_not_retried(shared, server, name):
    opener, watcher = Opener(*shared, server.url), Watcher()
    model = await opener(provider="litellm", id=f"{name}/scripted", api_base=server.url)
    with pytest.raises(ModelError, match="key is the likely cause"):
        await model.complete(ask(), watcher)
    assert (watcher.retries, server.requests) == ([], [])


async def test_cancelling_reaches_the_provider(server, provider):
    server.script(hang())
    model = await provider()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(model.complete, ask())
        await anyio.to_thread.run_sync(server.wait_for_requests, 1, 150)
        tasks.cancel_scope.cancel()
    assert await anyio.to_thread.run_sync(server.abandoned.wait, 60)


def anthropic_reply():
    def block(index, start, *deltas):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}

    usage = {"input_tokens": 1000, "output_tokens": 50}
    events = [
        {"type": "message_start", "message": {"id": "m", "content": [], "usage": usage}},
        *block(
            0,
            {"type": "thinking", "thinking": ""},
            *({"type": "thinking_delta", "thinking": text} for text in ("Let me ", "look.")),
            {"type": "signature_delta", "signature": "signed"},
        ),
        *block(
            1,
            {"type": "tool_use", "id": "toolu_1", "name": "bash", "input": {}},
            *({"type": "input_json_delta", "partial_json": p} for p in ('{"command"', ':"ls"}')),
        ),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": usage},
        {"type": "message_stop"},
    ]
    return raw(*(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events))


async def test_anthropic_gets_its_thinking_back_and_cache_markers(server, provider):
    server.respond(lambda request: anthropic_reply())
    model = await provider("anthropic/claude-sonnet-5", base=server.url.removesuffix("/v1"))
    reply = await model.complete(ask())
    await model.complete(ask(UserMessage("go"), reply.message, ToolMessage("toolu_1", "bash", "a")))

    assert (reply.input_tokens, reply.output_tokens) == (1000, 50)
    assert reply.cost_usd > 0
    _, assistant, results = server.requests[1]["messages"]
    assert assistant["content"] == [
        {"type": "thinking", "thinking": "Let me look.", "signature": "signed"},
        {"type": "tool_use", "id": "toolu_1", "name": "bash", "input": {"command": "ls"}},
    ]
    assert results["content"][0]["cache_control"] == {"type": "ephemeral"}
    assert server.requests[1]["system"][0]["cache_control"] == {"type": "ephemeral"}


async def test_a_child_that_died_is_replaced(server, provider, shared):
    server.respond(lambda request: say("hi"))
    model = await provider()
    await model.complete(ask())
    (child,) = shared[0]._children._running.values()
    assert not [c for c in psutil.Process(child.process.pid).net_connections() if not c.raddr]
    child.process.kill()
    assert (await model.complete(ask())).message.content == "hi"


def test_a_child_gets_only_the_variables_that_it_needs():
    names = "HOME https_proxy ANTHROPIC_API_KEY HF_HOME PYTHONPATH LD_PRELOAD PATH GITHUB_TOKEN PWD"
    environment = dict.fromkeys(names.split(), "x")
    common = {"HOME", "https_proxy"}
    assert set(dict(passed_on(PROVIDER, environment))) == {*common, "ANTHROPIC_API_KEY"}
    assert set(dict(passed_on(LOCAL_MODEL, environment))) == {*common, "HF_HOME"}
