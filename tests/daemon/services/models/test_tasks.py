"""The rows of the stream table that need the agent loop, through the installed `fuse`."""

import json

from tests.support.harness import GATEWAY_KEY, payloads
from tests.support.scripted_model import DONE, Answer, call, delta, fail, raw, say


def test_a_call_cut_short_never_runs_and_the_model_is_told(fuse, model):
    model.script(Answer(tool_calls=(("bash", '{"command": "touch made'),)), say("ok"))
    (result,) = payloads(fuse.events("--approve-all", "go"), "tool.result")
    assert result["is_error"]
    assert "cut short" in model.requests[1]["messages"][-1]["content"]
    assert list(fuse.workspace.iterdir()) == []


def test_a_call_from_a_broken_stream_does_not_run(fuse, model):
    broken = {"function": {"name": "bash", "arguments": '{"command": "touch made"}'}}
    model.script(raw(delta(content="Void.", tool_calls=[broken])), say("Kept."))
    assert fuse.run("--approve-all", "go").stdout == "Kept.\n"
    assert list(fuse.workspace.iterdir()) == []


def test_reasoning_survives_a_restart_of_the_daemon(fuse, model):
    signed = {"id": "a", "function": {"name": "list_directory"}, "extra_content": {"sig": "s"}}
    model.script(raw(delta(reasoning_content="hm", tool_calls=[signed]), DONE), say("a"), say("b"))
    fuse.run("go")
    fuse.run("daemon", "stop")
    fuse.run("--continue", "more")
    before, after = model.bodies[1:]
    assert after.startswith(before[: before.rindex(b'],"max_tokens"')])
    assert b'"extra_content":{"sig":"s"}' in after
    assert b'"reasoning_content":"hm"' in after


def test_trace_records_the_run_without_its_key(fuse, model):
    model.script(call("list_directory"), fail(401, f"Bad key {GATEWAY_KEY}"))
    error = fuse.run("--trace", "trace.jsonl", "go", code=1).stderr
    trace = (fuse.workspace / "trace.jsonl").read_text()
    assert "key is the likely cause" in error
    assert [json.loads(line)["kind"] for line in trace.splitlines()] == ["request", "response"] * 2
    assert GATEWAY_KEY not in trace + error + fuse.log()
