from tests.support.harness import payloads, wait_for
from tests.support.scripted_model import call, say

AUTO = {"mode": "auto", "auto": {"trust_sandbox": True, "deny": ["bash:touch forbidden*"]}}


def test_typing_into_a_shell_is_gated_and_audited(fuse, model):
    fuse.configure(permissions=AUTO)
    inputs = ["touch forb", "idden\n", "X\x7fidden\n", "earance\n"]
    model.script(
        call("bash", command="bash", background=True, tty=True),
        *(call("job", id=1, input=text, wait_seconds=0) for text in inputs),
        call("job", id=1, input="exit\n", wait_seconds=60),
        call("bash", command="until [ -e forbearance ]; do sleep .02; done"),
        say("done"),
    )
    decisions = payloads(fuse.events("go"), "permission.decision")
    verdicts = [each["verdict"] for each in decisions if each["tool"] == "job"]
    assert verdicts == ["allow", "deny", "deny", "allow", "allow"]
    assert [path.name for path in fuse.workspace.iterdir()] == ["forbearance"]
    assert "job 1 idden" in fuse.run("audit", "list").stdout


def test_the_model_hears_once_of_each_jobs_end(fuse, model):
    fuse.configure(permissions=AUTO)
    model.script(
        call("bash", command="until [ -e go ]; do sleep .02; done; exit 4", background=True),
        call("bash", command="sleep 999", background=True),
        call("bash", command="head -1", background=True),
        *[call("job", id=3)] * 3,
        call("job", id=3, input="line\n", wait_seconds=60),
        say("started"),
        say("heard"),
        call("job", id=2),
        call("bash", command="true", background=True),
        say("again"),
    )
    with fuse.connect() as rpc:
        loop_id = rpc.start("go")
        rpc.until("loop.parked")
        (fuse.workspace / "go").touch()
        rpc.until("job.end", id=1)
        rpc.call("loop.send", loop_id=loop_id, input="news?")
        rpc.until("loop.parked")
        rpc.call("loop.finish", loop_id=loop_id)
        rpc.until("loop.finished")
    wait_for(lambda: fuse.lines("sessions", "--json")[0]["status"] == "done")
    fuse.run("--continue", "more")
    messages = model.requests[-1]["messages"]
    assert [each["content"] for each in messages if each["role"] == "user"][:5] == [
        "go",
        "[Job 1 (`until [ -e go ]; do sleep .02; done; exit 4`) ended with exit code 4.]",
        "news?",
        "[Job 2 (`sleep 999`) was stopped, as fuse finished or went idle.]",
        "more",
    ]
    results = [each["content"] for each in messages if each["role"] == "tool"]
    assert "Job 2 has ended, and its output is gone" in results[-2]
    assert "Started job 4" in results[-1]


def test_a_task_tells_in_one_notice_what_its_end_stopped(fuse, model):
    fuse.configure(permissions=AUTO)
    model.script(
        call("bash", command="sleep 998", background=True),
        call("bash", command='sleep 997 > "$TMPDIR/log" 2>&1 & until [ -e /tmp/log ]; do :; done'),
        call("write_file", path=".env.test", content="A=1\n"),
        say("done"),
    )
    stderr = fuse.run("go").stderr
    (notice,) = [line for line in stderr.splitlines() if "in the background" in line]
    assert "`sleep 998`, `sleep 997`." in notice
    assert (fuse.workspace / ".env.test").read_text() == "A=1\n"
