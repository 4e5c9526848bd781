import json
import threading
import time
from email.utils import formatdate
from types import SimpleNamespace

import anyio
import pytest

from fuse_daemon.core.config.load import load_config
from fuse_daemon.core.errors import BadRequest
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.services.models.base import ContextOverflow, ModelError, ModelTimeout
from fuse_daemon.services.models.routes.gateway import GatewayRoute
from fuse_daemon.services.models.wire.failures import http_error
from tests.support.model_calls import Watcher, ask
from tests.support.scripted_model import DONE, delta, fail, hang, raw, say

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("quick_retries")]
KEY = "sk-gateway-1234"

PASSING = {
    "error object": (raw(delta(content="void"), {"error": {"message": "busy"}}), "busy"),
    "error field": (raw(delta(content="void"), 'error: {"message": "busy"}\n\n', DONE), "busy"),
    "error field of text": (raw("error: busy\n\n"), "busy"),
    "error event": (raw("event: error\ndata: busy\n\n"), "busy"),
    "error without a field": (raw(delta(content="void"), '{"error": "busy"}'), "busy"),
    "error as the plain reply": (fail(200, "busy"), "busy"),
    "error as the finish reason": (raw(delta("error", content="void"), DONE), "aborted"),
    "stream just closes": (raw(delta(content="void")), "closed the stream"),
    "stream closes within an event": (raw('data: {"choices": [{"del'), "not valid JSON"),
    "empty body": (raw(), "closed the stream"),
    "only the end": (raw(DONE), "empty reply"),
    "429": (fail(429, "token limit for this context window"), "429"),
    "502 page": (fail(502, b"<html><h1>Bad Gateway</h1></html>"), "502: Bad Gateway."),
    "529": (fail(529, "Overloaded"), "529: Overloaded"),
}


@pytest.mark.parametrize(("first", "reason"), PASSING.values(), ids=PASSING)
async def test_a_passing_failure_is_retried(server, open_model, first, reason):
    server.script(first, say("fine"))
    watcher = Watcher()
    reply = await (await open_model()).complete(ask(), watcher)
    assert (reply.message.content, reply.attempts) == ("fine", 2)
    assert reason in watcher.retries[0][0]


async def test_retries_end(server, open_model):
    server.respond(lambda request: fail(503, "down"))
    with pytest.raises(ModelError, match=r"503: down\. Gave up after 5 attempts"):
        await (await open_model(retry_for="1ms")).complete(ask())
    assert len(server.requests) == 5


@pytest.fixture
def clock(monkeypatch):
    """Each wait passes at once, and is added to the list."""
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    fake = SimpleNamespace(sleep=sleep, current_time=lambda: sum(waits))
    for module in ("model", "retries"):
        monkeypatch.setattr(f"fuse_daemon.services.models.{module}.anyio", fake)
    monkeypatch.setattr("fuse_daemon.services.models.retries._FIRST_WAIT_SECONDS", 0.5)
    return waits


OUTAGES = {
    "rate limit": fail(429),
    "retry at once": fail(429, headers={"retry-after": "0"}),
    "outage": fail(503),
    "in the stream": raw({"type": "error", "error": {"type": "overloaded_error"}}),
    "cut at once": raw(),
    "cut before any output": raw(delta(role="assistant", content="")),
    "cut within the first event": raw('data: {"choices": [{"del'),
}


@pytest.mark.parametrize("reply", OUTAGES.values(), ids=OUTAGES)
async def test_ten_minutes_of_outage_are_outlasted(server, open_model, clock, reply):
    server.respond(lambda request: reply if sum(clock) < 660 else say("back"))
    watcher = Watcher()
    assert (await (await open_model()).complete(ask(), watcher)).message.content == "back"
    assert [wait for _, wait in watcher.retries] == [round(wait, 2) for wait in clock]
    assert len(clock) < 45


async def test_an_outage_is_given_up_after_fifteen_minutes(server, open_model, clock):
    server.respond(lambda request: fail(503))
    with pytest.raises(ModelError, match="Gave up"):
        await (await open_model()).complete(ask())
    assert 900 <= sum(clock) < 940


async def test_half_a_reply_is_not_bought_again_and_again(server, open_model, clock):
    server.respond(lambda request: raw(delta(content="Half")))
    with pytest.raises(ModelError, match="Gave up after 5 attempts"):
        await (await open_model()).complete(ask())


async def test_an_outage_leaves_a_bad_reply_its_own_attempts(server, open_model, clock):
    server.script(*[fail(503)] * 6, say(""), say("fine"))
    assert (await (await open_model()).complete(ask())).attempts == 8


def gemini_limit(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "45.8s"}]
    message = "You exceeded your current quota, please check your plan and billing details."
    return json.dumps([{"error": {"code": 429, "message": message, "details": details}}])


@pytest.mark.parametrize(
    ("body", "seconds"),
    [
        (gemini_limit("GenerateRequestsPerMinutePerProjectPerModel"), 45.8),
        (json.dumps({"error": {"message": gemini_limit("PerMinute")}}), 45.8),
        ("Rate limit reached. Please try again in 2m3.5s. Visit", 123.5),
        ("Please try again in 20ms.", 0.02),
        ("Please retry after 7 seconds.", 7),
        ("Please try again in a moment.", None),
    ],
)
def test_a_delay_in_the_body_is_read(body, seconds):
    assert http_error(429, body, {}).wait_seconds == seconds


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": "300"}, 300),
        ({"retry-after": "-1"}, 0),
        ({"retry-after": "nan"}, 0),
        ({"retry-after": formatdate(0, usegmt=True)}, 0),
        ({"retry-after": "soon"}, None),
    ],
)
def test_retry_after_is_honoured(headers, seconds):
    assert http_error(429, "", headers).wait_seconds == seconds


def test_retry_after_may_be_a_date():
    date = formatdate(time.time() + 50, usegmt=True)
    assert 10 < http_error(503, "", {"retry-after": date}).wait_seconds <= 50


async def test_the_wait_is_shown_and_can_be_cancelled(server, open_model):
    server.script(fail(429, headers={"Retry-After": "120"}))
    model, waits = await open_model(), []
    with anyio.CancelScope() as scope:

        class Impatient(Watcher):
            async def retry(self, reason, wait_seconds, outcome):
                waits.append(wait_seconds)
                scope.cancel()

        await model.complete(ask(), Impatient())
    assert (waits, len(server.requests), scope.cancelled_caught) == ([120], 1, True)


@pytest.mark.parametrize(
    "reply",
    [
        fail(400, "This model's maximum context length is 8192 tokens."),
        fail(400, {"error": {"message": "Too much.", "code": "context_length_exceeded"}}),
        fail(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        fail(
            400, b'[{"error": {"message": "Input exceeds the maximum number of tokens allowed"}}]'
        ),
        fail(400, "litellm.ContextWindowExceededError: no"),
        fail(400, "the request exceeds the available context size"),
        fail(400, "Input is too long for requested model."),
        fail(400, "This model's maximum prompt length is 131072"),
        fail(413, b""),
        raw({"error": {"message": "Your input exceeds the context window of this model."}}),
    ],
)
async def test_context_overflow_is_recognised(server, open_model, reply):
    server.script(reply)
    with pytest.raises(ContextOverflow, match="context_window"):
        await (await open_model()).complete(ask())
    assert len(server.requests) == 1


LASTING = {
    "wrong key": (fail(401, f"Incorrect key {KEY}"), r"\[redacted\].*key is the likely cause"),
    "no database": (fail(400, "No connected db."), "key is the likely cause.*LLM_GATEWAY_KEY"),
    "key at the cut": (fail(403, "x" * 490 + KEY + "y" * 99), "key is the likely cause"),
    "unknown model": (fail(400, "Invalid model name passed in"), "Check the model's `id`"),
    "output limit": (fail(400, "max_tokens: 16384 > 8192"), "lower `max_tokens` for the model"),
    "wrong path": (fail(404, b"404 page not found"), "usually ends in /v1"),
    "no credit": (fail(429, {"error": {"code": "insufficient_quota"}}), "credit"),
    "spend cap": (fail(429, {"error": {"code": "enforced_spend_limit_reached"}}), "credit"),
    "no balance": (fail(429, {"error": {"code": "credit_balance_exhausted"}}), "credit"),
    "low balance": (fail(400, "Your credit balance is too low"), "limits and credit"),
    "daily quota": (fail(429, gemini_limit("GenerateRequestsPerDay").encode()), "credit"),
    "a wait of hours": (fail(429, headers={"retry-after": "7200"}), "wait of 120 minutes"),
    "wrong key at Gemini": (fail(400, "API key not valid."), "key is the likely cause"),
    "a web page": (fail(200, b"<!doctype html>\n<p>Welcome"), "not a model's reply.*/v1"),
    "filtered": (raw(delta("content_filter"), DONE), "content filter"),
    "filtered prompt": (fail(400, {"error": {"code": "content_filter"}}), "refused to answer"),
    "escape codes": (fail(400, "\x1b[2Jbad\nline"), r"\\x1b\[2Jbad line"),
    "refusal in the stream": (raw({"error": {"message": "no", "code": "401"}}), "likely cause"),
}


@pytest.mark.parametrize(("reply", "message"), LASTING.values(), ids=LASTING)
async def test_a_lasting_failure_names_cause_and_fix_but_no_key(server, open_model, reply, message):
    server.script(reply)
    with pytest.raises(ModelError, match=message) as caught:
        await (await open_model(gateway={"key": KEY})).complete(ask())
    assert KEY[:8] not in str(caught.value)
    assert len(str(caught.value)) < 700
    assert len(server.requests) == 1


async def test_a_dead_gateway_is_an_error_at_once(open_model, dead_address):
    model = await open_model(gateway={"url": f"http://me:hunter2@{dead_address}/v1?key=abc"})
    watcher = Watcher()
    with pytest.raises(ModelError) as caught:
        await model.complete(ask(), watcher)
    assert str(caught.value).startswith(
        f"The gateway at http://{dead_address}/v1 cannot be reached: connection refused. Start it"
    )
    assert watcher.retries == []


async def test_a_gateway_that_has_answered_is_waited_for(server, open_model, clock):
    server.script(say("hi"))
    model = await open_model()
    await model.complete(ask())
    server.__exit__()
    with pytest.raises(ModelError, match=r"cannot be reached.*Gave up"):
        await model.complete(ask())
    assert sum(clock) >= 900


@pytest.mark.parametrize("reply", [hang(), raw(delta(content="a"), hang())])
async def test_a_silent_gateway_times_out(server, open_model, monkeypatch, reply):
    monkeypatch.setattr(GatewayRoute, "idle_seconds", 0.1)
    server.respond(lambda request: reply)
    with pytest.raises(ModelTimeout, match=r"sent nothing for 0\.1 s"):
        await (await open_model(retry_for="1ms")).complete(ask())


async def test_a_stream_left_open_after_its_end_is_a_reply(server, open_model):
    server.script(raw(delta("stop", content="a"), DONE, hang()))
    assert (await (await open_model()).complete(ask())).message.content == "a"


async def test_text_arrives_as_it_streams_and_cancelling_hangs_up(server, open_model):
    server.script(raw(delta(content="a"), hang()), say("next"))
    model = await open_model()
    with anyio.CancelScope() as scope:

        class Impatient(Watcher):
            async def text(self, delta):
                scope.cancel()

        await model.complete(ask(), Impatient())
    assert await anyio.to_thread.run_sync(server.abandoned.wait, 60)
    assert (await model.complete(ask())).message.content == "next"


async def test_many_calls_run_at_once(server, open_model):
    everyone = threading.Barrier(150, timeout=60)
    server.respond(lambda request: say(str(everyone.wait())))
    model, answers = await open_model(), set()

    async def one():
        answers.add((await model.complete(ask())).message.content)

    async with anyio.create_task_group() as calls:
        for _ in range(everyone.parties):
            calls.start_soon(one)
    assert len(answers) == everyone.parties


async def test_a_key_that_cannot_be_a_header_is_refused(open_model):
    with pytest.raises(ModelError, match="line break or a non-ASCII"):
        await open_model(gateway={"key": "sk-“pasted”"})


async def test_an_unknown_alias_is_refused(open_model, tmp_path):
    with pytest.raises(BadRequest, match="Did you mean `kimi`"):
        await open_model.router.open("kimmi", load_config(tmp_path, None, {}), {}, Secrets())
