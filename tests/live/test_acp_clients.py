"""`fuse acp` under clients that others wrote. Needs `acpx`, `toad` and `acplint` on PATH."""

import json
import os
import shutil
import subprocess

import pytest

from tests.support.scripted_model import call, say
from tests.support.terminal import Terminal

pytestmark = pytest.mark.live
# acplint 0.1.0 departs from the published schema: it wants the version as text and a `label` on
# each option, and it sends a prompt under `content`.
AT_ODDS_WITH_THE_SCHEMA = {
    *("initialize_v1", "protocol_version_returned", "schema_initialize"),
    *("new_session", "schema_session_new"),
    *("agent_message_chunk_received", "prompt_stop_reason"),
}


@pytest.fixture
def environment(fuse, model):
    def respond(request):
        if request["messages"][-1]["role"] == "tool":
            return say("All finished.")
        return call("bash", command="touch made")

    model.respond(respond)
    # The clients get the mock as their proxy, so that none reports to its makers.
    offline = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), model.url) | {"DO_NOT_TRACK": "1"}
    return fuse.env | offline | {"PATH": f"{fuse.env['PATH'].split(':')[0]}:{os.environ['PATH']}"}


def run(fuse, environment, *command):
    return subprocess.run(
        command, cwd=fuse.workspace, env=environment, capture_output=True, text=True, timeout=170
    )


@pytest.mark.parametrize(("flag", "made"), [("--approve-all", True), ("--deny-all", False)])
def test_acpx(fuse, environment, flag, made):
    done = run(fuse, environment, "acpx", "--agent", "fuse acp", flag, "exec", "make a file")
    assert "All finished." in done.stdout, done
    assert (fuse.workspace / "made").exists() == made


def test_toad(fuse, environment):
    settings = fuse.home / ".config/toad/toad.json"
    settings.parent.mkdir(parents=True)
    settings.write_text(json.dumps({"statistics": {"allow_collect": False}}))
    command = [shutil.which("toad"), "acp", "fuse acp", fuse.workspace]
    with Terminal(command, env=environment, cwd=fuse.workspace, columns=120, rows=45) as screen:
        screen.wait_for("areful")
        screen.type("make a file")
        screen.wait_for("make a file")
        screen.press("Enter")
        screen.wait_for("Yes, once")
        screen.type("a")
        screen.wait_for("All finished.")
    assert (fuse.workspace / "made").exists()


def test_acplint(fuse, environment):
    agent = ("--agent", "fuse", "--agent-args", "acp", "--cwd", fuse.workspace)
    done = run(fuse, environment, "acplint", *agent, "--output", "json")
    results = json.loads(done.stdout)["results"]
    assert {each["name"] for each in results if each["status"] != "PASS"} == AT_ODDS_WITH_THE_SCHEMA
    assert len(results) == 47
