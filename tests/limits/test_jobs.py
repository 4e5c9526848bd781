"""The limits of jobs and of live output, on the real parts but with no daemon or process."""

from types import SimpleNamespace

import pytest

from fuse_daemon.core.errors import LimitReached, NotFound
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.engine.tool import CallContext
from fuse_daemon.features.workspace.job import BackgroundJob
from fuse_daemon.features.workspace.jobs import JobTable, stopped_notice
from fuse_daemon.features.workspace.live_output import LiveOutput

pytestmark = pytest.mark.anyio


@pytest.fixture
def context():
    events = []

    async def emit(*drafts):
        events.extend(drafts)

    # A job that is never run stays running.
    tasks = SimpleNamespace(start_soon=lambda *_: None)
    return SimpleNamespace(events=events, emit=emit, secrets=Secrets(), tasks=tasks)


def new_job():
    return BackgroundJob("serve", ".", tty=False, unsandboxed=False)


async def test_a_seventeenth_running_job_is_refused(context):
    table = JobTable(context)
    for _ in range(16):
        table.start(new_job(), None)
    with pytest.raises(LimitReached, match="16 jobs are running"):
        table.start(new_job(), None)
    assert stopped_notice(table.running_commands()).count("`serve`") == 5
    assert "and 11 more" in stopped_notice(table.running_commands())


async def test_only_the_latest_jobs_are_kept_and_those_that_run(context):
    table = JobTable(context)
    await table.register(running := new_job())
    for _ in range(100):
        (job := new_job()).ended.set()
        await table.register(job)
    assert [each["id"] for each in table.describe()] == [1, *range(39, 102)]
    assert table.find(1) is running
    with pytest.raises(NotFound, match="its output is gone"):
        table.find(38)


async def test_live_output_slows_down_and_ends(context):
    live, pauses = LiveOutput(context, CallContext("call")), set()
    for _ in range(2000):
        pauses.add(live.pause)
        await live.publish("x" * 20_000)
    texts = [event.payload["text"] for event in context.events]
    assert pauses == {0.1, 1, 10}
    assert max(map(len, texts)) < 8010
    assert 512 << 10 <= sum(len(text) + 200 for text in texts) < 513 << 10
    assert "live output ends here" in texts[-1]
