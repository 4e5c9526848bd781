import threading

import pytest

from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.events import ROOT
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.engine.agent.dispatch import Dispatcher
from fuse_daemon.engine.agent.marker_guard import MarkerGuard
from fuse_daemon.engine.tool import Tool
from fuse_daemon.services.models.base import ToolCall, ToolSpec


class FailingObjection(Tool):
    spec = ToolSpec("bash", "", {})

    def objection_blocks(self, args):
        return True

    def objection(self, args):
        self.thread = threading.current_thread()
        raise FuseError("git broke")

    async def run(self, args, call):
        pytest.fail("it ran")


@pytest.mark.anyio
async def test_a_slow_objection_runs_off_the_event_loop_and_its_error_is_that_calls_result():
    tool, drafts = FailingObjection(), []

    async def emit(*emitted):
        drafts.extend(emitted)

    dispatcher = Dispatcher(None, emit, lambda *_: {}, None, MarkerGuard(Secrets()))
    await dispatcher.run(ToolCall("c", "bash", {}), {"bash": tool}, ROOT, 1)
    assert (drafts[-1].data.result, drafts[-1].data.is_error) == ("git broke", True)
    assert tool.thread is not threading.current_thread()
