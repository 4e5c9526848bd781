"""What holds on all three APIs, against a scripted model that is as strict as the real ones."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from fuse_daemon.services.models.base import (
    ModelError,
    OutputLimitSpent,
    ToolMessage,
    ToolSpec,
    UnusableReply,
    UserMessage,
)
from fuse_daemon.services.models.codecs import codec_of
from fuse_daemon.services.models.wire.encoder import ModelProfile
from fuse_daemon.services.models.wire.failures import Failure
from fuse_daemon.services.models.wire.names import WireNames
from tests.support.model_calls import BASH, Watcher, ask, converse
from tests.support.scripted_model import APIS, Answer, call, calls, fail, say, think, tool_results
from tests.support.scripted_replies import render

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("quick_retries")]
WORK = calls(think("Let me look."), say("Looking."), call("bash", command="ls é"), call("bash"))


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
def open_api(open_model, server, api):
    """On the chat API too, it is a model that signs its thinking."""
    signing = {"id": "claude-scripted"} if api == "chat" else {}
    return lambda **fields: open_model(**server.alias(api, **signing | fields))


def thoughts_sent(request):
    text = json.dumps(request.get("input") or request["messages"])
    return text.count('"signature"') + text.count('"encrypted_content"')


async def test_a_reply_is_read_whole_and_goes_back(server, open_api):
    server.respond(lambda request: WORK)
    model, watcher = await open_api(), Watcher()
    reply = await model.complete(ask(), watcher)
    assert reply.message.content == "".join(watcher.texts) == "Looking."
    assert reply.thinking == "".join(watcher.thoughts) == "Let me look."
    assert [call.args for call in reply.message.tool_calls] == [{"command": "ls é"}, {}]
    await converse(model, 3)
    assert (thoughts_sent(server.requests[-1]), server.violations) == (2, [])
    assert tool_results(server.requests[-1]) == ["ok"] * 4


CHANGES = {
    "system prompt": lambda request: replace(request, system="Be thorough."),
    "tools": lambda request: replace(request, tools=[BASH, ToolSpec("more", "", {})]),
    "summary": lambda r: replace(r, messages=[UserMessage("Summary."), *r.messages[4:]]),
    "earlier result": lambda r: replace(
        r, messages=[*r.messages[:2], replace(r.messages[2], content="cut"), *r.messages[3:]]
    ),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
async def test_thinking_never_goes_back_after_its_prefix_changed(server, open_api, api, change):
    server.respond(lambda request: WORK)
    history = await converse(await open_api(), 3)
    # As after a restart.
    model, changed = await open_api(), change(ask(*history))
    longer = await converse(model, 2, changed)
    if api != "responses":
        unchanged = int(change is CHANGES["earlier result"])
        assert [thoughts_sent(r) for r in server.requests[3:]] == [unchanged, unchanged + 1]
    await model.complete(ask(*longer))
    assert server.violations == []


@pytest.mark.parametrize("other", APIS)
@pytest.mark.parametrize("same_id", [True, False])
async def test_a_conversation_moves_between_models(server, open_model, open_api, other, same_id):
    server.respond(lambda request: WORK)
    first = await open_api()
    second = await open_model(**server.alias(other, id=first.info.id if same_id else "claude-2"))
    history = [UserMessage("go")]
    for model in (first, second, first, second):
        history = await converse(model, 1, ask(*history))
    assert server.violations == []


async def test_thinking_that_redaction_changed_stays_behind(server, open_api):
    server.respond(lambda request: WORK)
    model = await open_api()
    go, reply, *results = await converse(model, 1)
    state = json.loads(json.dumps(reply.provider_state).replace("look", "[redacted]"))
    await model.complete(ask(go, replace(reply, provider_state=state), *results))
    assert server.violations == []


async def test_refused_thinking_is_dropped_for_good(server, open_api):
    server.script(WORK, fail(400, "messages.1.content.0: Invalid `signature` in `thinking` block"))
    server.respond(lambda request: WORK)
    await converse(await open_api(), 3)
    assert [thoughts_sent(request) for request in server.requests] == [0, 1, 0, 1]
    assert server.violations == []


UNUSABLE = {
    "refused": (calls(say("No."), call("bash"), finish_reason="refusal"), "refused", 1),
    "filtered": (calls(say("So"), call("bash"), finish_reason="content_filter"), "refused", 1),
    "aborted": (calls(say("So"), call("bash"), finish_reason="abort"), "aborted|closed", 5),
    "empty": (say(""), "empty reply", 3),
    "blank": (calls(think("Hm."), say(" \n")), "empty reply", 3),
}


@pytest.mark.parametrize(("reply", "cause", "attempts"), UNUSABLE.values(), ids=UNUSABLE)
async def test_a_bad_reply_is_no_answer(server, open_api, reply, cause, attempts):
    server.respond(lambda request: reply)
    with pytest.raises(UnusableReply, match=cause):
        await (await open_api()).complete(ask())
    assert len(server.requests) == attempts


async def test_the_output_limit(server, open_api):
    cut = Answer(tool_calls=(("bash", '{"command": "rm -r b'),), finish_reason="length")
    server.script(cut, calls(think("Hm"), finish_reason="length"))
    model = await open_api()
    reply = await model.complete(ask())
    assert reply.truncated
    assert "cut short" in reply.message.tool_calls[0].malformed
    with pytest.raises(OutputLimitSpent, match="max_tokens"):
        await model.complete(ask())


async def test_cached_tokens_cost_less_and_a_discarded_reply_costs_too(server, open_api):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10}
    usage["prompt_tokens_details"] = {"cached_tokens": 900}
    server.script(say("", usage=usage), say("hi", usage=usage), say("hi", usage={"cost": 0.5}))
    model = await open_api(price={"input": 10, "output": 100, "cache_read": 1})
    reply = await model.complete(ask())
    assert (reply.input_tokens, reply.cached_tokens, reply.output_tokens) == (1000, 900, 10)
    assert reply.cost_usd == pytest.approx(2 * (100 * 10 + 900 * 1 + 10 * 100) / 1e6)
    assert (await model.complete(ask())).cost_usd == 0.5


@pytest.mark.parametrize("api", ["messages", "responses"])
async def test_each_request_finds_the_one_before_in_the_cache(server, open_api):
    server.respond(lambda request: calls(think("Hm."), *[call("bash", command="x" * 99)] * 25))
    model = await open_api()
    history = await converse(model, 3)
    reply = await model.complete(ask(*history))
    assert reply.cached_tokens > 0.9 * len(server.bodies[-2]) / 4


async def test_images_travel_in_messages_and_results(server, open_api):
    server.script(call("bash"), say("A cat."))
    model, seen = await open_api(), UserMessage("look", ("data:image/png;base64,AAAA",))
    reply = (await model.complete(ask(seen))).message
    result = ToolMessage(reply.tool_calls[0].id, "bash", "", ("data:image/jpeg;base64,BBBB",))
    await model.complete(ask(seen, reply, result, UserMessage("Also this.")))
    assert all(part in server.bodies[1] for part in (b"AAAA", b"BBBB", b"image/jpeg"))
    assert server.violations == []


async def test_extra_body_is_merged(server, open_api):
    server.script(say("hi"))
    extra = {"top_k": 3, "reasoning": {"mode": "pro"}, "stream_options": None, "store": None}
    extra |= {"code": "3", "flag": False, "stop": [""]}
    await (await open_api(effort="high", extra_body=extra)).complete(ask())
    (request,) = server.requests
    assert (request["top_k"], request["reasoning"]["mode"]) == (3, "pro")
    assert (request["code"], request["flag"], request["stop"]) == ("3", False, [""])
    assert not request.keys() & {"stream_options", "store"}
    assert '"high"' in json.dumps(request)


async def test_the_wrong_api_is_named(server, open_model, monkeypatch):
    server.respond(lambda request: fail(200, {"choices": [{"message": {"content": "hi"}}]}))
    with pytest.raises(ModelError, match="Check the model's `api`"):
        await (await open_model(**server.alias("messages"))).complete(ask())


def decode(api, chunks):
    decoder = codec_of(api).decoder(WireNames())
    for chunk in chunks:
        decoder.add(chunk)
    return decoder.finish("m", 400)


def rendered(api):
    return render(api, WORK, {"model": "m", "messages": []}, 100, 0)


def test_a_whole_object_reads_like_its_stream(api):
    whole, events = rendered(api)
    plain, streamed = decode(api, [whole]), decode(api, events)
    assert repr(plain) == repr(streamed)


def test_a_stream_that_breaks_off_anywhere_gives_no_partial_reply(api):
    events = rendered(api)[1]
    whole = decode(api, events).message
    for length in range(len(events)):
        try:
            assert repr(decode(api, events[:length]).message) == repr(whole)
        except Failure:
            continue


def places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@settings(max_examples=200)
@given(st.sampled_from(APIS), st.data())
def test_any_damaged_stream_gives_a_failure_or_a_reply_that_can_go_back(api, data):
    events = json.loads(json.dumps(rendered(api)[1]))
    inner = [place for event in events for place in places(event)]
    junk = st.sampled_from([None, 0, -1, 1e999, True, "", "x", "\ud800", [], [1], {}, {"type": 1}])
    for (holder, key), value in data.draw(
        st.lists(st.tuples(st.sampled_from(inner), junk), max_size=2)
    ):
        holder[key] = value
    try:
        message = decode(api, json.loads(json.dumps(events))).message
    except Failure:
        return
    encoder = codec_of(api).encoder(ModelProfile("m", 100), WireNames())
    message = encoder.bind(message, encoder.encode(ask()))
    json.dumps([message.content, message.provider_state], ensure_ascii=False).encode()
    assert json.loads(encoder.encode(ask(UserMessage("go"), message)).body)
