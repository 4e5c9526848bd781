"""`fuse rewind` and `fuse diff` through the installed command."""

import subprocess

import pytest

from tests.support.harness import RpcFailure, payloads
from tests.support.scripted_model import call, say
from tests.support.stores import postgres  # noqa: F401


def said(model):
    messages = model.requests[-1]["messages"]
    return [line for m in messages if m["role"] == "user" for line in m["content"].split("\n\n")]


def state(fuse):
    script = "cat a; git log --format=%s; git branch --show-current; git status --porcelain"
    return subprocess.check_output(script, shell=True, cwd=fuse.workspace, text=True).split()


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_rewind_crosses_a_compaction_and_a_restart_and_can_be_undone(
    fuse, model, database, request
):
    if database == "postgres":
        fuse.env["FUSE_PG_DSN"] = request.getfixturevalue("postgres").new_database()
    (fuse.workspace / "a").write_text("0\n")
    fuse.git_init()
    work = "git switch -qc topic; echo 2 >a; git commit -qam two; git push nowhere"
    model.script(call("bash", command="echo 1 >a; git commit -qam one"), say("One."))
    model.script(call("bash", command=work), say("Two."), say("A summary."), say("Three."))
    model.respond(lambda request: say("Fine."))
    with fuse.connect() as rpc:
        loop_id = rpc.start("first", mode="off")
        for method, text in (("send", "second"), ("compact", ""), ("send", "third")):
            rpc.until("loop.parked")
            rpc.call(f"loop.{method}", loop_id=loop_id, input=text)
        rpc.until("loop.parked")
    decisions = fuse.lines("audit", "list", "--json")
    listed = fuse.lines("rewind", "--list", "--json")
    assert [(r["number"], r["text"]) for r in listed] == [(1, "first"), (2, "second"), (3, "third")]
    assert "requests 1 to 3" in fuse.run("rewind", "4", code=1).stderr

    plan = fuse.run("rewind", "2", code=1).stdout.splitlines()
    assert plan[:3] == ["Cannot be taken back:", "  push: git push nowhere", "revert  a"]
    assert {"delete  branch topic", "forget  requests 2 to 3 of the conversation"} < set(plan)
    fuse.run("rewind", "2", "--yes")
    assert state(fuse) == ["1", "one", "start", "main"]
    assert fuse.lines("review", "--json")[0]["irreversible"] == ["push: git push nowhere"]
    fuse.run("undo", "--yes")
    assert state(fuse) == ["2", "two", "one", "start", "topic"]
    with fuse.connect() as rpc:
        rpc.call("loop.observe", loop_id=loop_id)
        rpc.call("loop.send", loop_id=loop_id, input="fourth")
        rpc.until("loop.parked", content="Fine.")
    assert "A summary." in said(model)[0]
    assert said(model)[-2:] == ["third", "fourth"]
    assert [rewind["request"] for rewind in payloads(rpc.seen, "conversation.rewind")] == [2, 0]

    fuse.run("daemon", "stop")
    fuse.run("rewind", "2", "--yes", "--resume", loop_id[:6])
    fuse.run("--continue", "instead")
    assert (said(model), state(fuse)[0]) == (["first", "instead"], "1")
    assert fuse.lines("audit", "list", "--json") == decisions
    fuse.run("audit", "verify")


def test_a_rewind_does_nothing_if_its_plan_has_changed_since_it_was_shown(fuse, model):
    model.script(call("bash", command="touch a b"), say("Done."))
    fuse.run("--mode", "off", "go")
    with fuse.connect() as rpc:
        where = {"loop_id": rpc.call("loop.find")["loop_id"], "number": 1}
        shown = rpc.call("loop.rewind", **where)
        (fuse.workspace / "a").write_text("mine")
        with pytest.raises(RpcFailure, match="after the plan was shown"):
            rpc.call("loop.rewind", apply=True, digest=shown["digest"], **where)
    assert sorted(path.name for path in fuse.workspace.iterdir()) == ["a", "b"]


def test_one_side_only_a_fork_and_the_diff(fuse, model):
    (a := fuse.workspace / "a").write_text("0\n")
    for number in "123":
        model.script(call("write_file", path="a", content=f"{number}\n"), say("Done."))
        fuse.run("--mode", "off", *["--continue"] * (number != "1"), f"write {number}")
    model.respond(lambda request: say("Fine."))
    [old] = fuse.lines("sessions", "--json")
    assert fuse.run("diff").stdout.endswith("@@ -1 +1 @@\n-0\n+3\n")

    fuse.run("rewind", "3", "--fork", "--yes")
    assert fuse.lines("sessions", "--json")[1] == old
    for content in ("3\n", "2\n"):
        fuse.run("undo", "--yes")
        assert a.read_text() == content
    assert fuse.run("diff", old["loop_id"]).stdout.endswith("-0\n+3\n")
    fuse.run("--continue", "in the fork")
    assert (said(model), a.read_text()) == (["write 1", "write 2", "in the fork"], "2\n")
    assert fuse.run("diff").stdout.endswith("-0\n+2\n")

    fuse.run("rewind", "2", "--only", "conversation", "--yes")
    assert (len(fuse.lines("rewind", "--list", "--json")), a.read_text()) == (1, "2\n")
    fuse.run("rewind", "1", "--only", "files", "--yes")
    fuse.run("--continue", "rewind", "the", "tape")
    assert said(model)[::2] == ["write 1", "rewind the tape"]
    assert ("undid" in said(model)[1], a.read_text()) == (True, "0\n")
    assert "No changes" in fuse.run("diff").stderr
