import json
import subprocess

import anyio
import pytest

from fuse_daemon.app.doctor import protections
from fuse_daemon.app.doctor.setup import check_config
from fuse_daemon.core.config.load import load_config
from fuse_daemon.core.config.schema import Config
from tests.support.harness import FUSE
from tests.support.scripted_model import fail, say


def by_name(report):
    return {check["name"]: check for check in report["checks"]}


def test_a_healthy_machine(fuse, model):
    model.script(say("Yes."), say("Yes."))
    fuse.run("daemon", "start")

    [report] = fuse.lines("doctor", "--json")

    assert report["ok"]
    assert {"model", "daemon", "keys", "git", "network", "seccomp"} <= by_name(report).keys()
    assert "pid" in by_name(report)["daemon"]["detail"]
    assert "~/.ssh" in fuse.run("doctor").stdout
    assert not any(fuse.workspace.iterdir())


def test_each_failure_names_its_fix(fuse, model):
    model.script(fail(401, "no"))
    (skill := fuse.fuse_home / "skills/notes").mkdir(parents=True)
    (skill / "SKILL.md").write_text("No front matter.")
    [report] = fuse.lines("doctor", "--json", code=1)
    assert "between two lines of `---`" in by_name(report)["skills"]["detail"]
    assert "LLM_GATEWAY_KEY" in by_name(report)["model"]["detail"]

    (fuse.fuse_home / "config.yml").write_text("max_turns: many\n")
    assert "config.yml:1" in fuse.run("doctor", code=1).stdout


@pytest.mark.parametrize(
    ("auto", "sandbox", "degraded"),
    [
        ("{}", True, True),
        ("{trust_sandbox: true}", True, False),
        ("{trust_sandbox: true}", False, True),
        ("{classifier_model: kimi}", False, False),
        ("{classifier_model: kimmi}", True, True),
    ],
)
def test_mode_auto_is_degraded_unless_something_judges_the_gray(tmp_path, auto, sandbox, degraded):
    config = f"permissions: {{mode: auto, auto: {auto}}}\nsandbox: {{enabled: {sandbox}}}"
    (tmp_path / "config.yml").write_text(config)
    checks = check_config(load_config(tmp_path, None, {}))
    assert any("auto is degraded" in check.detail for check in checks) == degraded


def test_where_namespaces_are_forbidden_nothing_runs(fuse, model):
    forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    command = ["unshare", "--map-root-user", "sh", "-c", forbid, "sh", FUSE]
    options = {"env": fuse.env, "cwd": fuse.workspace, "capture_output": True, "text": True}
    model.script(say("Yes."))

    doctor = subprocess.run([*command, "doctor", "--json"], **options)
    task = subprocess.run([*command, "go"], stdin=subprocess.DEVNULL, **options)

    assert (doctor.returncode, task.returncode) == (1, 1)
    for text in (by_name(json.loads(doctor.stdout))["sandbox"]["detail"], task.stderr):
        assert "The sandbox cannot start" in text
        assert "sandbox.enabled: false" in text
    assert len(model.requests) == 1


@pytest.mark.parametrize(("level", "own"), [("full", "hidden files"), ("landlock", "processes")])
def test_the_probes_fail_without_a_sandbox(monkeypatch, level, own):
    unprotected = Config.model_validate({"sandbox": {"enabled": False}})
    monkeypatch.setattr(protections, "Config", lambda **_: unprotected)

    checks = anyio.run(protections.check_protections, level)

    failed = {check.name for check in checks if check.status == "fail"}
    assert failed >= {own, "keys", "writes", "local config", "git", "network", "sockets"}
