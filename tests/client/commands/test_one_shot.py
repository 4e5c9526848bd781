import os
import signal
import subprocess
import sys
import threading

import pytest

from fuse_client.commands.piped import MAX_BYTES
from tests.client.screens import said
from tests.support.harness import FUSE, payloads
from tests.support.scripted_model import call, calls, fail, hang, say


def test_the_answer_alone_goes_to_stdout(fuse, model):
    model.script(calls(say("Looking."), call("bash", command="echo hi")), say("All \x1b[2Jdone."))
    done = fuse.run("-model=glm", "check it")
    assert done.stdout == "All \\x1b[2Jdone.\n"
    assert done.stderr == "Looking.\n• bash echo hi\n"
    assert model.requests[0]["model"] == "cloud/glm-5.2"

    model.script(fail(400, "no such thing"))
    failed = fuse.run("again", code=1)
    assert (failed.stdout, failed.stderr.count("no such thing")) == ("", 1)


def test_a_retry_is_reported_on_stderr(fuse, model):
    model.script(fail(500, "Busy."), say("done"))
    assert "Busy. Trying again in " in fuse.run("go").stderr


def test_piped_input_joins_the_task(fuse, model):
    model.respond(lambda request: say("ok"))
    fuse.run("explain", input="\ufeffa log\n")
    assert said(model) == "explain\n\na log\n"
    fuse.run(input="only this")
    assert said(model) == "only this"
    assert "not UTF-8" in fuse.run(input="café", encoding="latin-1").stderr

    silent = fuse.spawn("go on", stdin=subprocess.PIPE)
    assert silent.wait(90) == 0
    assert "nothing came on stdin" in silent.stderr.read()
    assert said(model) == "go on"


@pytest.mark.parametrize(
    ("piped", "code", "message"),
    [
        ("x" * (MAX_BYTES + 1), 1, "over 2 MiB"),
        ("a\0b", 1, "not UTF-8 text"),
        (" \n", 2, "no task"),
    ],
    ids=["huge", "binary", "empty"],
)
def test_bad_piped_input_starts_nothing(fuse, piped, code, message):
    assert message in fuse.run(input=piped, code=code).stderr
    assert fuse.daemon() is None


def test_ctrl_c_cancels_the_loop(fuse, model):
    model.script(hang())
    task = fuse.spawn("wait")
    model.wait_for_requests(1)
    task.send_signal(signal.SIGINT)
    assert task.wait(90) == 130
    assert model.abandoned.wait(60)
    assert [loop["status"] for loop in fuse.lines("sessions", "--json")] == ["cancelled"]


def test_a_conversation_is_detached_attached_continued_and_removed(fuse, model):
    go = threading.Event()
    model.script(lambda request: go.wait(60) and say("first answer"), say("second"), say("third"))
    loop_id = fuse.run("--detach", "first task").stdout.strip()
    attached = fuse.spawn("attach", loop_id[:6])
    assert attached.stderr.readline() == "> first task\n"
    go.set()
    assert attached.communicate(timeout=90)[0] == "first answer\n"

    assert fuse.run("--continue", "more").stdout == "second\n"
    events = fuse.events("--resume", loop_id, "and more")
    assert {event["loop_id"] for event in events} == {loop_id}
    assert [given["content"] for given in payloads(events, "user.input")] == ["and more"]
    assert "first answer" in model.bodies[-1].decode()
    assert fuse.run("attach", loop_id).stdout == "first answer\nsecond\nthird\n"

    assert "fuse sessions" in fuse.run("sessions", "rm", loop_id, "nope", code=1).stderr
    fuse.run("sessions", "rm", "", code=2)
    assert "first task" in fuse.run("sessions").stdout
    fuse.run("sessions", "rm", loop_id)
    assert fuse.lines("sessions", "--json") == []


def test_the_terminal_prompt_ignores_keys_typed_before_it(fuse, model, terminal):
    typed = threading.Event()
    model.script(
        lambda request: typed.wait(60) and call("bash", command="touch one"),
        call("bash", command="touch two"),
        call("ask_user", question="Which?", options=[{"label": "red"}, {"label": "blue"}]),
        say("finished"),
    )
    screen = terminal("make files")
    # Drawing this line would erase the echo of earlier keys.
    screen.wait_for("thinking…")
    screen.enter("y")
    screen.type("a")
    screen.wait_for("y\na")
    typed.set()
    screen.wait_for("$ touch one", "[n] no")
    screen.type("n")
    screen.wait_for("What instead?")
    screen.enter("call it two")
    screen.wait_until(lambda text: "$ touch two" in text and text.endswith("[n] no"))
    assert "call it two" in said(model)
    screen.type("y")
    screen.wait_for("your own words")
    screen.enter("2")
    screen.wait_for("finished\nfuse: 1 file changed", "[exit 0]")
    assert "blue" in said(model)
    assert os.listdir(fuse.workspace) == ["two"]


def test_the_prompt_reads_the_terminal_when_stdin_is_piped(fuse, model, terminal):
    model.script(call("bash", command="touch made"), say("finished"))
    screen = terminal("-c", f"echo y | {FUSE} go", program="sh")
    screen.wait_for("[n] no")
    assert not (fuse.workspace / "made").exists()
    screen.type("y")
    screen.wait_for("[exit 0]")
    assert (fuse.workspace / "made").exists()


def test_attach_off_a_terminal_says_how_to_answer_and_goes_on(fuse, model):
    model.script(call("bash", command="touch made"), say("finished"))
    loop_id = fuse.run("--detach", "go").stdout.strip()
    attached = fuse.spawn("attach", loop_id)
    assert any(f"On a terminal, run: fuse attach {loop_id}" in line for line in attached.stderr)
    with fuse.connect() as rpc:
        (ask,) = rpc.call("loop.describe", loop_id=loop_id)["asks"]
        rpc.call("loop.answer", loop_id=loop_id, ask_id=ask["payload"]["ask_id"], answer="once")
    assert (attached.wait(90), attached.stdout.read()) == (0, "finished\n")
    assert "waiting" not in fuse.run("attach", loop_id).stderr


@pytest.mark.parametrize("arguments", ["models", "--continue go", "--trace file go"])
def test_a_deleted_directory_is_named_as_the_cause(fuse, arguments):
    command = ["sh", "-c", f'rmdir "$PWD" && exec fuse {arguments} </dev/null']
    done = subprocess.run(command, cwd=fuse.workspace, env=fuse.env, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("fuse: the current directory no longer exists")


def test_the_one_shot_path_imports_nothing_slow():
    code = (
        "import sys, fuse_client.main; from fuse_client.commands import task, local_task, own_loop"
    )
    code += "; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    slow = {"argparse", "asyncio", "dataclasses", "pathlib", "subprocess", "typing", "rich"}
    assert not slow & set(loaded)


def test_help_and_version_need_no_daemon(fuse):
    assert "fuse daemon" in fuse.run("help").stdout
    assert fuse.run("-version").stdout.startswith("fuse 0.")
    assert "needs a terminal" in fuse.run("shell", code=2).stderr
    assert fuse.daemon() is None
