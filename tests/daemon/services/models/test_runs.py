"""Thinking, summaries and costs over whole runs, through the installed `fuse`."""

import json

import pytest

from fuse_client.errors import UsageError
from fuse_client.options import parse
from tests.support.harness import GATEWAY_KEY, payloads
from tests.support.scripted_model import DONE, call, calls, delta, fail, raw, say, think

OVERFLOW = fail(400, "prompt is too long")
DIME = {"prompt_tokens": 1000, "completion_tokens": 1, "cost": 0.1}


@pytest.fixture
def claude(fuse, model):
    aliases = {"main": model.alias("messages"), "other": model.alias("responses")}
    fuse.configure(models={"default": "main", **aliases})
    return fuse


def test_a_conversation_with_signed_thinking_outlives_every_change(claude, model):
    look = calls(think("Let me look."), call("bash", command="seq 2000"))
    model.script(look, calls(think("Again."), call("list_directory")), OVERFLOW, say("Summary."))
    model.respond(lambda request: calls(think("Easy."), say("Done.")))
    first = claude.run("go")
    assert first.stdout == "Done.\n"
    assert "∴ Thought: Let me look. (3 words" in first.stderr
    assert "% cached" in first.stderr.splitlines()[-1]
    claude.run("--continue", "the same prompt")
    assert "Easy." in json.dumps(model.requests[-1])
    (claude.workspace / "AGENTS.md").write_text("Use tabs.\n")
    for alias in ("main", "other", "main"):
        claude.run("--continue", "--model", alias, "more")
    assert model.violations == []


def test_a_refused_reply_ends_the_task_and_its_call_does_not_run(claude, model):
    model.script(calls(say("Sure"), call("bash", command="touch made"), finish_reason="refusal"))
    refused = claude.run("--approve-all", "go", code=1)
    assert (refused.stdout, "refused to answer" in refused.stderr) == ("", True)
    assert list(claude.workspace.iterdir()) == []


def test_a_paused_turn_goes_on(claude, model):
    model.script(calls(think("Hm."), finish_reason="pause_turn"), say("Done."))
    assert claude.run("go").stdout == "Done.\n"
    assert model.requests[1]["messages"][-1]["content"][0]["thinking"] == "Hm."


def test_a_secret_split_over_thinking_deltas_is_redacted(fuse, model):
    halves = (delta(reasoning_content=half) for half in (GATEWAY_KEY[:9], GATEWAY_KEY[9:]))
    model.script(raw(next(halves), ": pause\n" * 30_000, next(halves), delta(content="Hi."), DONE))
    events = fuse.events("go")
    assert (
        "".join(each.get("thinking", "") for each in payloads(events, "model.delta"))
        == "[redacted]"
    )
    assert GATEWAY_KEY[:9] not in json.dumps(events)


def test_a_bad_summary_never_replaces_the_history(fuse, model):
    cut = say("We began to", finish_reason="length")
    model.script(call("bash", command="seq 3000"), OVERFLOW, cut, cut, OVERFLOW, *[say("")] * 3)
    assert "kept whole: the summary was cut short" in fuse.run("count", code=1).stderr
    assert "empty reply" in fuse.run("--continue", "more", code=1).stderr
    model.script(OVERFLOW, cut, say("Counted.", usage=DIME), say("Done."))
    events = fuse.events("--continue", "again")
    assert "2999" in json.dumps(model.requests[-2])
    (summary,) = payloads(events, "context.summarize")
    assert ("Counted." in summary["summary"], summary["total_cost_usd"]) == (True, 0.1)


def test_work_goes_on_without_a_summary_while_the_conversation_fits(fuse, model):
    fuse.configure(models={"default": "small", "small": {"id": "small", "context_window": 16_000}})
    done = []

    def step(request):
        if "tools" not in request:
            return say("We began", finish_reason="length")
        done.append(request)
        return calls(say("x" * 600), call("nothing", n=len(done)))

    model.respond(step)
    events = fuse.events("go", code=1)
    notice = next(event for event in events if "kept whole" in event["payload"].get("text", ""))
    assert payloads(events[events.index(notice) :], "model.call.end")
    assert len(model.requests) == len(done) + 4
    assert payloads(events, "context.summarize") == []


def test_the_cost_limit_counts_subagents_and_the_effort_reaches_them(fuse, model):
    def step(request):
        root = request["messages"][1]["content"] == "go"
        look = call("nothing", n=len(model.requests))
        return calls(call("spawn_agent", label="a", task="look") if root else look, usage=DIME)

    model.respond(step)
    said = fuse.run("--max-cost", "$0.35", "--effort", "High", "go", code=1).stderr
    assert "this run has cost $0.4000, and --max-cost is 0.35" in said
    assert [request["reasoning_effort"] for request in model.requests] == ["high"] * 4


def test_an_unknown_price_is_told_at_the_start_and_stops_the_run(fuse, model):
    model.script(call("list_directory"), say("Done."))
    first, *rest = fuse.run("--max-cost", "5", "go", code=1).stderr.splitlines()
    assert "The price of `deepseek-flash` is unknown" in first
    assert ("cannot be kept" in rest[-1], len(model.requests)) == (True, 1)


@pytest.mark.parametrize(
    "flag", ["--effort=huge", *(f"--max-cost={x}" for x in ("", "0", "-1", "nan", "inf", "1,5"))]
)
def test_a_bad_effort_or_limit_is_refused(flag):
    with pytest.raises(UsageError, match=r"effort|max-cost"):
        parse("", [flag, "go"])


def test_the_cost_limit_outlasts_a_restart_and_ends_with_its_run(fuse, model):
    model.respond(lambda request: say("Hi.", usage=DIME))
    with fuse.connect() as rpc:
        loop_id = rpc.start("one", max_cost=0.15, effort="low")
        rpc.until("loop.parked")
    fuse.run("daemon", "stop")
    with fuse.connect() as rpc:
        rpc.call("loop.observe", loop_id=loop_id)
        rpc.until("loop.parked")
        for status in ("done", "error"):
            rpc.call("loop.send", loop_id=loop_id, input="more")
            assert rpc.until("loop.parked")["status"] == status
        rpc.call("loop.cancel", loop_id=loop_id)
        rpc.until("loop.finished")
    fuse.run("--continue", "free")
    assert [request.get("reasoning_effort") for request in model.requests] == ["low", "low", None]
