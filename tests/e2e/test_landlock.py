"""The installed command where user namespaces are forbidden, as in a default container."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support import harness
from tests.support.mcp import stdio
from tests.support.scripted_model import call, say, tool_results
from tests.support.tls_site import tls_site

CONTAINER = "bwrap --dev-bind / / --unshare-user --disable-userns --cap-drop ALL"
DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture
def contained(fuse, tmp_path, monkeypatch):
    """The daemon stays in the namespace of the command that started it."""
    wrapper = tmp_path / "contained"
    wrapper.write_text(f'#!/bin/sh\nexec {CONTAINER} {harness.FUSE} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setattr(harness, "FUSE", str(wrapper))
    (fuse.workspace / "notes.txt").write_text("one\n")
    fuse.git_init()
    return fuse


def test_the_full_level_refuses_and_offers_this_one(contained):
    refused = contained.run("sandbox", "run", "--", "touch ran", code=None)
    assert refused.returncode
    assert "sandbox.level: landlock" in refused.stderr
    assert "commands can read files such as .env" in refused.stderr
    assert "--sandbox-level landlock" in contained.run("init", "--profile", "careful").stdout
    assert "landlock" not in (contained.fuse_home / "config.yml").read_text()
    assert not (contained.workspace / "ran").exists()


def test_the_ci_example_runs_a_task_that_can_be_reviewed_and_undone(contained, model, tmp_path):
    from PIL import Image

    fuse = contained
    Image.new("RGB", (4, 4)).save(fuse.workspace / "dot.png")
    fuse.configure(mcp_servers=[stdio()])
    model.script(
        call("read_file", path="dot.png"),
        call("bash", command="echo two >> notes.txt && git commit -qam second"),
        say("Done."),
        say("Yes."),
    )
    script = [*CONTAINER.split(), DEPLOY / "ci/run-task.sh", tmp_path / "results", "add a line"]
    done = subprocess.run(script, cwd=fuse.workspace, env=fuse.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "At level landlock" in done.stderr
    assert "data:image/png" in json.dumps(model.requests[1]), tool_results(model.requests[1])
    assert "mcp" in json.dumps(model.requests[0]["tools"]), done.stderr
    assert "Level landlock" in (tmp_path / "results/review.html").read_text()
    assert "+two" in (tmp_path / "results/changes.patch").read_text()
    review = fuse.run("review").stdout
    assert "second" in review
    assert "level landlock" in review
    assert "[landlock] bash" in fuse.run("audit", "list").stdout

    fuse.run("undo", "--yes")
    assert (fuse.workspace / "notes.txt").read_text() == "one\n"

    [report] = fuse.lines("doctor", "--json", code=None)
    assert [check for check in report["checks"] if check["status"] == "fail"] == []
    assert any("level landlock (ABI" in check["detail"] for check in report["checks"])


def test_a_task_works_in_a_work_tree(contained, model):
    contained.configure(sandbox={"level": "landlock"}, permissions={"mode": "off"})
    model.script(call("bash", command="echo two >> notes.txt; git commit -qam second"), say("Ok."))
    contained.run("--worktree", "side", "add a line")
    log = subprocess.check_output(["git", "log", "side"], cwd=contained.workspace, text=True)
    assert "second" in log


def test_the_broker_lends_a_token_and_a_rewind_names_what_was_sent(contained, model, tmp_path):
    fuse, token = contained, "dummy-token-4f9a1c07e2"
    with tls_site(tmp_path) as site:
        fuse.env |= {"SSL_CERT_FILE": str(site.ca_file), "FORGE": token}
        fuse.configure(
            sandbox={"level": "landlock"},
            permissions={"auto_approve": ["bash", f"http:POST {site.address}/wanted"]},
            credentials={"forge": {"hosts": [site.address], "env": "FORGE"}},
        )
        post = f'curl -sS -d x -H "Authorization: Bearer $FORGE" {site.url}'
        work = f"echo $FORGE >> notes.txt; {post}/wanted; {post}/other; {post}/other"
        (fuse.workspace / "work").write_text(work)
        model.script(call("bash", command="bash work"), say("Ok."))
        progress = fuse.run("go").stderr
    assert [(r.path, r.headers["Authorization"]) for r in site.seen] == [
        ("/wanted", f"Bearer {token}")
    ]
    _, placeholder = (fuse.workspace / "notes.txt").read_text().split()
    assert token not in placeholder
    assert progress.count(f"Denied http POST {site.address}/other") == 1
    assert f"POST {site.address}/wanted" in fuse.run("rewind", "1", "--yes").stdout
    assert (fuse.workspace / "notes.txt").read_text() == "one\n"
