import tomllib
from pathlib import Path

import pytest

from fuse_daemon.features.workspace import commands
from fuse_sandbox.clock import Clock
from tests.support.workspace import LEVEL, Project


def pytest_collection_modifyitems(items):
    if LEVEL == "full":
        return
    given_up = tomllib.loads(Path(__file__).with_name("full_level_only.toml").read_text())
    for item in items:
        names = {item.path.name, item.originalname, item.name}
        for subject, entry in given_up.items():
            if names & set(entry["tests"]):
                item.add_marker(pytest.mark.skip(reason=f"{subject}: {entry['reason']}"))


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
