"""The main job, through the installed command."""

import json
import os
import select
import signal
import socket
import stat

import psutil
import pytest

from fuse_proto.local import SocketAddress, socket_path
from tests.support.harness import GATEWAY_KEY, PATIENCE, Fuse, is_gone, payloads, wait_for
from tests.support.scripted_model import Answer, call, calls, fail, say


def results(request):
    return [m["content"] for m in request["messages"] if m["role"] == "tool"]


def test_fixes_a_failing_test(fuse, model):
    (fuse.workspace / "calc.py").write_text("def add(a, b):\n    return a - b\n")
    (fuse.workspace / "test_calc.py").write_text("from calc import add\nassert add(2, 2) == 4\n")
    (fuse.workspace / "AGENTS.md").write_text("Always sign with a heron.")
    fuse.git_init()
    run = call("bash", command="python3 -B test_calc.py && echo PASSED")
    model.script(
        calls(say("Looking."), run, call("read_file", path="calc.py")),
        call("edit_file", path="calc.py", old_string="a - b", new_string="a + b"),
        run,
        say("Fixed it."),
    )

    done = fuse.run("--approve-all", "fix the failing test")

    assert done.stdout == "Fixed it.\n"
    assert "calc.py" in done.stderr
    failed, source, _, passed = results(model.requests[-1])
    assert "AssertionError" in failed
    assert "return a - b" in source
    assert "PASSED" in passed
    system = model.requests[0]["messages"][0]["content"]
    assert "heron" in system
    assert len(system) + len(json.dumps(model.requests[0]["tools"])) < 8000
    for earlier, later in zip(model.requests, model.requests[1:], strict=False):
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]
        assert later["tools"] == earlier["tools"]


def test_json_prints_the_log_in_order(fuse, model):
    model.script(call("bash", command="echo hi"), say("Done."))

    events = fuse.events("greet")

    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert len({event["loop_id"] for event in events}) == 1
    turn = ["turn.start", "model.call.start", "model.call.end"]
    assert [e["kind"] for e in events if e["kind"] not in ("model.delta", "sandbox.start")] == [
        "user.input",
        *turn,
        "tool.call",
        "permission.decision",
        "tool.result",
        "turn.end",
        *turn,
        "turn.end",
        "loop.finished",
    ]
    assert "".join(delta["text"] for delta in payloads(events, "model.delta")) == "Done."
    assert events[-1]["payload"] == {"status": "done", "content": "Done."}


def test_an_error_names_the_misnamed_config_that_holds_the_missing_setting(fuse):
    (fuse.fuse_home / "config.yaml").write_text("models: {mine: {id: mine}}")
    assert "config.yaml is not read" in fuse.run("--model", "mine", "hi", code=None).stderr


def test_no_secret_reaches_the_model_or_a_file(fuse, model):
    token = "ghp_dummy0123456789abcdef"
    (fuse.workspace / "notes.txt").write_text(f"{GATEWAY_KEY} and {token}")
    model.script(call("read_file", path="notes.txt"), say(f"I guess {GATEWAY_KEY}."))
    trace = fuse.home / "trace.json"

    events = fuse.events("--trace", trace, f"use {token}", env={"GITHUB_TOKEN": token})
    fuse.run("daemon", "stop")

    assert "[redacted] and [redacted]" in results(model.requests[1])[0]
    stored = [path.read_bytes() for path in fuse.home.rglob("*") if path.is_file()]
    for data in (json.dumps(events).encode(), *model.bodies, *stored):
        assert GATEWAY_KEY.encode() not in data
        assert token.encode() not in data
    assert "notes.txt" in trace.read_text()


def test_bad_calls_are_results_and_nothing_runs(fuse, model):
    model.script(
        Answer(tool_calls=(("bash", '{"command": "touch cut'),)),
        calls(call("bash", cmd="touch wrong"), call("teleport"), call("read_file", path="gone")),
        say("Sorry."),
    )

    events = fuse.events("--mode", "off", "go")

    cut, wrong, unknown, missing = payloads(events, "tool.result")
    assert all(result["is_error"] for result in (cut, wrong, unknown, missing))
    assert "Not run" in cut["result"]
    assert "command: Field required" in wrong["result"]
    assert "no tool 'teleport'" in unknown["result"]
    assert "gone" in missing["result"]
    assert not any(fuse.workspace.iterdir())


def test_limits_stop_a_task(fuse, model):
    model.respond(lambda request: call("bash", command=f"echo {len(request['messages'])}"))
    fuse.configure(max_turns=2)
    assert "max_turns" in fuse.run("go", code=1).stderr
    assert len(model.requests) == 2

    fuse.configure(throughput={"session_tokens": 10})
    assert "session_tokens" in fuse.run("go", code=1).stderr
    assert len(model.requests) == 3

    fuse.configure()
    model.respond(lambda request: call("bash", command="echo again"))
    events = fuse.events("go", code=1)
    assert len(payloads(events, "loop.detector.trip")) == 1
    assert [r["is_error"] for r in payloads(events, "tool.result")] == [False, False, True]
    assert fuse.run("go", code=1).stderr.count("3 times in a row") == 1


def test_errors_name_their_cause_and_the_daemon_goes_on(fuse, model):
    config = fuse.fuse_home / "config.yml"
    config.write_text("permissions:\n  mode: [")
    assert "config.yml" in fuse.run("go", code=1).stderr
    config.unlink()
    assert "deepseek-flash" in fuse.run("--model", "deepseek-flsh", "go", code=1).stderr
    daemon = fuse.daemon()

    config.write_text("permissions:\n  mode: sometimes\n")
    assert "config.yml:2" in fuse.run("go", code=1).stderr
    config.unlink()
    model.script(fail(401, "bad key"), say("Fine."))
    assert "key" in fuse.run("go", code=1).stderr
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        assert url in fuse.run("go", code=1, env={"LLM_GATEWAY_URL": url}).stderr

    assert fuse.run("go").stdout == "Fine.\n"
    assert fuse.daemon() == daemon


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_task_ends_with_its_client(fuse, model, how):
    model.script(call("bash", command="touch started; sleep 987"), say("Back."))
    task = fuse.spawn("--mode", "off", "go")
    wait_for((fuse.workspace / "started").exists)
    children = fuse.daemon().children(recursive=True)

    task.send_signal(how)

    wait_for(lambda: all(map(is_gone, children)))
    wait_for(lambda: fuse.lines("sessions", "--json")[0]["status"] == "cancelled")
    assert fuse.run("--continue", "and now?").stdout == "Back.\n"
    assert "may have run" in results(model.requests[-1])[0]


def test_each_loop_takes_its_clients_directory_and_environment(fuse, model, tmp_path):
    other = tmp_path / "other"
    other.mkdir()
    model.script(say("One."), call("bash", command="pwd"), say("Two."))
    fuse.run("go")

    fuse.run("go", cwd=other, env={"LLM_GATEWAY_KEY": "sk-another-key", "ODD": "\udcff"})

    assert str(other) in results(model.requests[-1])[0]
    assert model.headers[-1]["authorization"] == "Bearer sk-another-key"
    assert not any("KEY" in name for name in fuse.daemon().environ())


def test_twenty_clients_start_one_daemon(fuse, model):
    model.respond(lambda request: say(request["messages"][-1]["content"]))

    tasks = [fuse.spawn(f"task {number}") for number in range(20)]

    assert [task.communicate()[0] for task in tasks] == [f"task {n}\n" for n in range(20)]
    assert fuse.log().count("is serving") == 1


def test_daemon_commands_with_a_long_home_and_a_stale_socket(tmp_path, model):
    fuse = Fuse(tmp_path / ("long" * 40), model.url)
    model.script(say("Hi."))
    try:
        fuse.run("daemon", "status", code=1)
        fuse.run("daemon", "start")
        [status] = fuse.lines("daemon", "status", "--json")
        assert stat.S_IMODE(os.stat(os.path.dirname(status["socket"])).st_mode) == 0o700
        assert "already" in fuse.run("daemon", "run", code=1).stderr

        (killed := psutil.Process(status["pid"])).kill()
        wait_for(lambda: is_gone(killed))
        assert fuse.run("go").stdout == "Hi.\n"
        daemon = fuse.daemon()
        fuse.run("daemon", "stop")
        assert is_gone(daemon)
        assert "stopped" in fuse.run("daemon", "logs").stdout
    finally:
        fuse.close()


def test_a_daemon_that_dies_with_a_connection_waiting_is_replaced(fuse, model):
    model.script(say("Hi."))
    path = socket_path(str(fuse.fuse_home))
    os.mkdir(os.path.dirname(path))
    with socket.socket(socket.AF_UNIX) as dying, SocketAddress(path) as address:
        dying.bind(address)
        dying.listen()
        task = fuse.spawn("go")
        assert select.select([dying], [], [], PATIENCE)[0]

    assert task.communicate()[0] == "Hi.\n"


def test_an_idle_daemon_exits(fuse):
    fuse.configure(daemon={"exit_after": "1s"})
    fuse.run("daemon", "start")
    wait_for(lambda: "stopped" in fuse.log())
    fuse.run("daemon", "status", code=1)
