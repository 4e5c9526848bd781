"""Mode plan, through the real daemon and sandbox."""

import subprocess

from tests.support.harness import payloads
from tests.support.scripted_model import call, calls, say


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_nothing_changes_even_with_approve_all(fuse, model):
    (fuse.workspace / "a.txt").write_text("one\n")
    (extra := fuse.home / "extra").mkdir()
    fuse.git_init()
    subprocess.run(["git", "config", "core.hooksPath", ".hooks"], cwd=fuse.workspace, check=True)
    fuse.configure(permissions={"auto_approve": ["bash"], "auto": {"write_roots": [str(extra)]}})
    before = contents(fuse.workspace)
    changes = ("echo x > a.txt", f"touch {extra}/b", "git commit --allow-empty -m x", "git tag v1")
    model.script(
        calls(
            call("bash", command="git status -s && git log --oneline > /tmp/log && cat /tmp/log"),
            *(call("bash", command=command) for command in changes),
            call("write_file", path="b.txt", content="x"),
        ),
        call("exit_plan", plan="1. Change a.txt"),
        say("That is the plan."),
    )
    events = fuse.events("--mode", "plan", "--approve-all", "change it")
    explored, *refused, _ = payloads(events, "tool.result")
    assert explored["result"].splitlines()[0].endswith(" start")
    assert all(each["is_error"] and "Mode plan" in each["result"] for each in refused), refused
    assert (contents(fuse.workspace), contents(extra)) == (before, {})
    assert events[-1]["payload"]["content"] == "1. Change a.txt\n\nThat is the plan."
    assert "Mode plan is on" in model.requests[0]["messages"][0]["content"]


def test_a_plan_is_sent_back_then_edited_and_carried_out(fuse, model):
    model.script(
        call("bash", command="sleep 600", background=True),
        say("started"),
        call("exit_plan", plan="first"),
        call("exit_plan", plan="second"),
        call("bash", command="python3 -c \"open('made', 'w')\""),
        say("done"),
    )
    with fuse.connect() as rpc:
        loop_id = rpc.start("serve", mode="autonomous")
        rpc.until("loop.parked")
        rpc.call("loop.set", loop_id=loop_id, mode="plan")
        rpc.call("loop.send", loop_id=loop_id, input="plan it")
        ask = rpc.until("question.ask", question="first", plan=True)
        if not payloads(rpc.seen, "job.end"):
            rpc.until("job.end")
        rpc.call("loop.answer", loop_id=loop_id, ask_id=ask["ask_id"], choices=["be brief"])
        assert "be brief" in rpc.until("tool.result")["result"]
        ask = rpc.until("question.ask", question="second")
        answer = {"choices": [ask["options"][0]["label"]], "advice": "my version"}
        rpc.call("loop.answer", loop_id=loop_id, ask_id=ask["ask_id"], **answer)
        rpc.until("loop.settings", mode="autonomous")
        assert "my version" in rpc.until("tool.result")["result"]
        rpc.until("loop.parked", content="done")
    assert (fuse.workspace / "made").exists()
    offered = ["exit_plan" in str(request["tools"]) for request in model.requests]
    assert offered == [False, False, True, True, False, False]
