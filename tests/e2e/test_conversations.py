"""Conversations belong to the daemon, and outlive clients and the daemon itself."""

import json
import random
import sqlite3
import subprocess
import time
from collections import Counter
from contextlib import closing

import pytest

from tests.support.harness import Rpc, RpcFailure, is_gone, payloads, wait_for
from tests.support.scripted_model import call, calls, fail, say


def assert_calls_are_paired(request):
    waiting = []
    for message in request["messages"]:
        if message["role"] == "tool":
            assert waiting.pop(0) == message["tool_call_id"]
        else:
            assert not waiting
            waiting = [made["id"] for made in message.get("tool_calls", [])]
    assert not waiting


def test_an_approval_waits_for_whoever_attaches(fuse, model):
    model.script(call("bash", command="touch made"), say("Made."))
    loop_id = fuse.run("--detach", "go").stdout.strip()

    with fuse.connect() as first, Rpc(fuse) as second:
        for rpc in (first, second):
            rpc.call("loop.observe", loop_id=loop_id)
            ask = rpc.until("permission.decision", waiting=True)
        assert "fuse attach" in fuse.run("--resume", loop_id, "more", code=1).stderr
        second.call("loop.answer", loop_id=loop_id, ask_id=ask["ask_id"], answer="once")
        for rpc in (first, second):
            rpc.until("loop.finished", content="Made.")

    assert first.seen == second.seen
    assert fuse.run("attach", loop_id[:6]).stdout == "Made.\n"
    fuse.run("sessions", "rm", loop_id)
    assert fuse.lines("sessions", "--json") == []


def test_input_sent_during_a_turn_lands_at_its_end(fuse, model):
    question = call("ask_user", question="Which?", options=[{"label": "A"}, {"label": "B"}])
    model.script(question, say("B it is."))

    with fuse.connect() as rpc:
        loop_id = rpc.start("go")
        ask = rpc.until("question.ask")
        rpc.call("loop.send", loop_id=loop_id, input="and hurry")
        assert rpc.call("loop.describe", loop_id=loop_id)["queue"] == ["and hurry"]
        rpc.call("loop.answer", loop_id=loop_id, ask_id=ask["ask_id"], choices=["B"])
        rpc.until("loop.parked")

    last = [message["content"] for message in model.requests[1]["messages"][-2:]]
    assert last == ["The user answered: B", "and hurry"]


def test_a_typed_command_is_gated_and_the_model_learns_of_it(fuse, model):
    model.script(say("Seen."))

    with fuse.connect() as rpc:
        loop_id = rpc.start("")
        rpc.until("loop.parked")
        rpc.call("loop.run", loop_id=loop_id, command="echo typed > made; cat made")
        rpc.until("permission.decision", verdict="allow", decided_by="human")
        rpc.until("loop.parked")
        rpc.call("loop.send", loop_id=loop_id, input="see?")
        rpc.until("loop.parked", content="Seen.")

    assert "typed\n" in model.requests[0]["messages"][1]["content"]


def test_a_parked_loop_sleeps_unless_a_job_lives(fuse, model):
    fuse.configure(daemon={"sleep_after": "100ms", "jobs_timeout": "100ms"})
    model.script(call("bash", command="sleep 987 >/dev/null 2>&1 &"), say("Up."), say("Awake."))

    with fuse.connect() as rpc:
        loop_id = rpc.start("go", mode="off")
        rpc.until("loop.parked")
        # Loops with no job fall asleep meanwhile, so both times have passed.
        for _ in range(2):
            rpc.call("loop.start", interactive=True)
            wait_for(lambda: rpc.call("daemon.status")["loops"] <= 1)
        assert "sleep" in json.dumps(rpc.call("loop.jobs", loop_id=loop_id))
    wait_for(lambda: not fuse.daemon().children())

    with fuse.connect() as rpc:
        wait_for(lambda: rpc.call("daemon.status")["loops"] == 0)
        described = rpc.call("loop.describe", loop_id=loop_id)
        assert (described["status"], described["mode"]) == ("parked", "off")
        assert described["total_tokens"] > 0
        rpc.call("loop.observe", loop_id=loop_id, tail=0)
        rpc.call("loop.send", loop_id=loop_id, input="hello")
        rpc.until("loop.parked", content="Awake.")
        rpc.call("loop.finish", loop_id=loop_id)
        rpc.until("loop.finished", status="done")


def test_approve_all_and_a_mode_do_not_outlive_their_run(fuse, model):
    model.script(say("."), call("bash", command="touch made"), say("."))
    fuse.run("--approve-all", "--mode", "off", "go")

    fuse.run("--continue", "more")

    assert not (fuse.workspace / "made").exists()


def test_kill_9_at_seeded_points_loses_nothing_and_repeats_nothing(fuse, model):
    def step(request):
        n = len(model.requests)
        marks = (call("bash", command=f"echo {n}{part} >> marks") for part in "ab")
        return say("Enough.") if enough else calls(say(f"Step {n}."), *marks)

    enough, seeded, seen = False, random.Random(7), []
    model.respond(step)
    with fuse.connect() as rpc:
        loop_id = rpc.call("loop.start", task="go", interactive=True, mode="off")["loop_id"]
    for _ in range(15):
        with fuse.connect() as rpc:
            daemon = fuse.daemon()
            rpc.call("loop.observe", loop_id=loop_id, from_seq=len(seen))
            rpc.until("model.call.start")
            seen += rpc.seen
            seen += [rpc.read()["params"]["event"] for _ in range(seeded.randrange(20))]
            time.sleep(seeded.random() / 200)
            daemon.kill()
            wait_for(lambda: is_gone(daemon))  # noqa: B023

    enough = True
    with fuse.connect() as rpc:
        rpc.call("loop.observe", loop_id=loop_id)
        rpc.until("loop.parked", content="Enough.")

    assert rpc.seen[: len(seen)] == seen
    marks = Counter((fuse.workspace / "marks").read_text().split())
    assert set(marks.values()) == {1}
    audited = {record["args"]["command"] for record in fuse.lines("audit", "list", "--json")}
    assert {f"echo {mark} >> marks" for mark in marks} <= audited
    for request in model.requests:
        assert_calls_are_paired(request)
    fuse.run("audit", "verify")


def test_500_turns_fit_a_16k_window(fuse, model):
    skill = fuse.fuse_home / "skills" / "herons" / "SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: herons\ndescription: On herons\n---\nSKILL BODY")
    (fuse.workspace / "AGENTS.md").write_text("HOUSE RULE")
    (fuse.workspace / "big.txt").write_text(("word " * 15 + "\n") * 2000)
    small = {"id": "small", "context_window": 16_000}
    fuse.configure(max_turns=0, models={"default": "small", "small": small})
    turns = []

    def step(request):
        assert len(json.dumps(request)) / 4 + request["max_tokens"] <= 16_000
        if "tools" not in request:
            return say("A summary. " * 50)
        turns.append(request)
        if len(turns) == 1:
            return call("skill", name="herons")
        lines = 900 if len(turns) % 50 == 0 else 8
        read = call("read_file", path="big.txt", start_line=len(turns), end_line=len(turns) + lines)
        return read if len(turns) < 500 else say("Finished.")

    model.respond(step)
    events = fuse.events("THE REQUEST")

    assert events[-1]["payload"]["content"] == "Finished."
    summaries = payloads(events, "context.summarize")
    assert 5 < len(summaries) < 100
    assert all(summary["tokens_after"] < summary["tokens_before"] for summary in summaries)
    for request in turns[1:]:
        assert_calls_are_paired(request)
        assert all(kept in json.dumps(request) for kept in ("THE REQUEST", "SKILL BODY", "HOUSE"))


def test_an_overflow_is_compacted_and_retried_once(fuse, model):
    overflow = fail(400, "This model's maximum context length is 8192 tokens.")
    read = call("bash", command="seq 3000")
    model.script(read, overflow, say("Counted to 3000."), say("Done."))
    assert fuse.run("count").stdout == "Done.\n"
    assert "Counted to 3000." in model.requests[-1]["messages"][1]["content"]

    model.script(read, overflow, say("Summary."), overflow)
    assert "context" in fuse.run("count", code=1).stderr


def test_a_long_message_is_read_whole_and_one_too_long_can_be_left_behind(fuse, model):
    fuse.configure(models={"default": "small", "small": {"id": "small", "context_window": 16_000}})
    overflow = fail(400, "This model's maximum context length is 16000 tokens.")
    wordy = say("a " * 15_000)
    model.respond(lambda request: overflow if len(json.dumps(request)) > 64_000 else wordy)
    with fuse.connect() as rpc:
        loop_id = rpc.start("word " * 30_000)
        assert rpc.until("loop.parked")["status"] == "error"
        for text in ("never mind", "b " * 4000):
            rpc.call("loop.send", loop_id=loop_id, input=text)
            assert rpc.until("loop.parked")["status"] == "done"
            assert model.requests[-1]["messages"][-1]["content"] == text
        assert len(payloads(rpc.seen, "context.summarize")) > 1


def test_undo_tells_the_model_and_does_not_revive_a_finished_mode(fuse, model):
    model.script(call("write_file", path="made", content="x"), say("."), say("."))
    loop_id = fuse.events("--mode", "off", "go")[0]["loop_id"]
    with fuse.connect() as rpc:
        rpc.call("loop.undo", loop_id=loop_id, apply=True)
        assert rpc.call("loop.describe", loop_id=loop_id)["mode"] == "smart"

    fuse.run("--continue", "more")

    assert model.requests[-1]["messages"][-2]["content"].endswith("files such as: made")


def test_a_cancel_that_came_too_late_spares_the_next_run(fuse, model):
    model.script(say("One."), say("Two."))
    loop_id = fuse.events("go")[0]["loop_id"]
    with closing(sqlite3.connect(fuse.fuse_home / "fuse.db")) as database, database:
        late = "INSERT INTO mail (loop_id, kind, body) VALUES (?, 'cancel', '{}')"
        database.execute(late, [loop_id])

    assert fuse.run("--continue", "more").stdout == "Two.\n"


def test_an_outdated_client_starts_no_loop(fuse):
    with fuse.connect() as rpc:
        rpc.client["version"] = "99.0"
        with pytest.raises(RpcFailure) as refusal:
            rpc.call("loop.start", task="go")
    assert refusal.value.code == -32001


def test_loop_server_speaks_json_rpc_on_stdio(fuse, model):
    model.script(call("bash", command="touch made"), call("bash", command="cat .env"), say("One."))
    model.script(say("Two."))
    server = fuse.spawn("loop-server", stdin=subprocess.PIPE)

    def send(line):
        server.stdin.write(line + "\n")
        server.stdin.flush()
        return json.loads(server.stdout.readline())

    def ask(method, **params):
        return send(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))

    def until_parked():
        events = []
        while not events or events[-1]["kind"] != "loop.parked":
            if note := json.loads(server.stdout.readline()).get("params"):
                assert note["gap"] is False
                events.append(note["event"])
        return events

    assert send("{nope")["error"]["code"] == -32700
    assert send("x" * (17 << 20))["error"]["code"] == -32600
    assert ask("daemon.stop")["error"]["code"] == -32601
    for bad in ({}, {"task": 5}, {"task": "go", "model": "nope"}):
        assert ask("loop.start", **bad)["error"]["code"] == -32602
    assert ask("loop.send", loop_id="nope", input="hi")["error"]["code"] == -32602

    started = ask("loop.start", task="go", interactive=True, answers="approve-all", mode="off")
    loop_id = started["result"]["loop_id"]
    assert ask("loop.observe", loop_id=loop_id)["result"].keys() == {"replayed", "last_seq"}
    made, secret = payloads(until_parked(), "tool.result")
    assert not made["is_error"]
    assert "unattended" in secret["result"]
    ask("loop.send", loop_id=loop_id, input="more")
    assert until_parked()[-1]["payload"]["content"] == "Two."
    server.stdin.close()
    assert server.wait() == 0


def test_a_task_resumed_from_elsewhere_says_where_to_undo_it(fuse, model):
    model.script(say("Ready."), call("write_file", path="made", content="a"), say("Made."))
    loop_id = fuse.events("hello")[0]["loop_id"]
    resumed = fuse.run("--approve-all", "--resume", loop_id, "go", cwd=fuse.home)
    assert f"`cd {fuse.workspace} && fuse undo`" in resumed.stderr
