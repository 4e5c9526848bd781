import pytest

from fuse_daemon.app import sandbox_trial
from fuse_daemon.app.sandbox_trial import SandboxTrial
from fuse_sandbox import process
from fuse_sandbox.live import Sandbox

pytestmark = pytest.mark.anyio


@pytest.fixture
async def passed(tmp_path, monkeypatch):
    """The trial of a new daemon, in a home where the last one passed."""
    monkeypatch.setattr(Sandbox, "has_worked", False)
    (tmp_path / "run").mkdir()
    trial = SandboxTrial(tmp_path)
    assert not trial.recall()
    await trial.run()
    Sandbox.has_worked = False
    return trial


async def test_a_pass_is_recalled(passed):
    assert passed.recall()
    assert Sandbox.has_worked


async def test_a_pass_of_another_boot_or_version_is_not(passed, tmp_path, monkeypatch):
    with monkeypatch.context() as upgrade:
        upgrade.setattr(sandbox_trial, "__version__", "9")
        assert not passed.recall()
    record = tmp_path / "run" / "sandbox-works"
    with open("/proc/sys/kernel/random/boot_id") as boot:
        record.write_text(record.read_text().replace(boot.read(), "another\n"))
    assert not passed.recall()


async def test_a_failure_ends_what_was_recalled(passed, monkeypatch):
    assert passed.recall()
    monkeypatch.setattr(process, "_command", lambda *_: (["/bin/false"], []))
    await passed.run()
    assert not passed.recall()
