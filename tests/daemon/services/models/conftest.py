import socket

import pytest

from fuse_daemon.services.models.router import ModelRouter
from tests.support.model_calls import Opener
from tests.support.scripted_model import ScriptedModel


@pytest.fixture
def server():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
async def open_model(server, tmp_path):
    async with ModelRouter() as router:
        yield Opener(router, tmp_path, server.url)


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("fuse_daemon.services.models.retries._FIRST_WAIT_SECONDS", 0.001)


@pytest.fixture
def dead_address():
    """A port of our own that refuses connections."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"
