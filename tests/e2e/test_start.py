"""What a daemon does not do before its first answer, and does afterwards."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

from fuse_daemon.app import preload
from tests.support.harness import payloads, wait_for
from tests.support.scripted_model import call, say

SLOW = {
    *("argparse", "bashlex", "certifi", "cryptography", "difflib", "email", "h2", "httpcore2"),
    *("httpx", "httpx2", "jsonschema", "mcp", "pydantic", "pydantic_core", "pyseccomp", "yaml"),
}
# Writes its modules on each SIGUSR1.
DAEMON = """
import json, os, signal, sys
from fuse_daemon.__main__ import main
def report(*_):
    with open(sys.argv[1] + ".new", "w") as file:
        json.dump(list(sys.modules), file)
    os.rename(sys.argv[1] + ".new", sys.argv[1])
signal.signal(signal.SIGUSR1, report)
if sys.argv[2] == "never idle":
    from fuse_daemon.app import preload
    from fuse_daemon.features.workspace import extension
    preload._LOOK_SECONDS = extension._WARM_UP_SECONDS = 1000
main(["daemon-on-demand", str(os.dup(1))])
"""


@contextmanager
def watched_daemon(fuse, how):
    """Yields a function that lists the daemon's modules."""
    report = fuse.home / "modules"

    def modules():
        report.unlink(missing_ok=True)
        daemon.send_signal(signal.SIGUSR1)
        wait_for(report.exists)
        return set(json.loads(report.read_text()))

    with subprocess.Popen([sys.executable, "-c", DAEMON, report, how], env=fuse.env) as daemon:
        try:
            wait_for(fuse.daemon)
            yield modules
        finally:
            daemon.terminate()


def test_a_question_imports_no_slow_library_and_starts_no_sandbox(fuse, model):
    mine = {"id": "a", "api_base": model.url, "context_window": 100_000}
    fuse.configure(
        models={"default": "mine", "mine": mine},
        permissions={"mode": "auto", "auto": {"trust_sandbox": True}, "flow_guard": True},
        sandbox={"network": {"read_only": ["packages.test"]}},
    )
    fuse.run("daemon", "start")
    fuse.run("daemon", "stop")
    model.script(say("hi"))
    with watched_daemon(fuse, "never idle") as modules:
        events, loaded = fuse.events("hello"), modules()
    assert payloads(events, "loop.finished")[0]["content"] == "hi"
    assert not payloads(events, "sandbox.start")
    assert not SLOW & loaded


def test_an_idle_daemon_loads_all_that_a_tool_call_needs(fuse, model):
    fuse.configure(permissions={"mode": "auto", "auto": {"trust_sandbox": True}})
    model.script(call("bash", command="echo a > b"), call("read_file", path="b"), say("done"))
    with watched_daemon(fuse, "idle") as modules:
        wait_for(lambda: preload.MODULES[-1] in modules())
        fuse.run("sessions")
        before = modules()
        assert payloads(fuse.events("go"), "tool.result")[1]["result"] == "1\ta"
        assert {name for name in modules() - before if name.startswith("fuse")} == set()


def test_the_certificates_for_the_default_model_are_loaded_before_any_task(fuse, model):
    secure = model.url.replace("http:", "https:")
    fuse.configure(models={"default": "mine", "mine": {"id": "a", "api_base": secure}})
    with watched_daemon(fuse, "never idle") as modules:
        assert wait_for(lambda: "certifi" in modules())
    assert model.connections_made == 0
