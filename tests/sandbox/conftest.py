import pytest

from fuse_daemon.features.workspace import commands
from fuse_sandbox.clock import Clock
from tests.support.workspace import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
async def loop(project):
    async with project.open() as opened:
        yield opened


@pytest.fixture
def clock(monkeypatch):
    """The time limit of every command. It is up at once, unless it is paused."""
    clock = Clock(0.01)
    clock.wanted_seconds = []
    monkeypatch.setattr(
        commands, "Clock", lambda given: clock.wanted_seconds.append(given) or clock
    )
    return clock
