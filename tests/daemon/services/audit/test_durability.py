"""What is on the disk when a decision returns, and when a head is saved."""

import threading

import anyio
import pytest

from fuse_daemon.core.events import Draft
from fuse_daemon.services.audit import log as module
from fuse_daemon.services.audit.chains import read_heads
from fuse_daemon.services.audit.review import verify_store
from fuse_daemon.services.store.base import LeaseLost, StoreError
from tests.support.stores import TTL, Site, entry, loop, read_all, until

pytestmark = pytest.mark.anyio


def announcing(store, lease, kind="permission.decision"):
    return lambda record: store.append(lease, [Draft(kind, {"verdict": "allow"})], joint=record)


class Disk:
    """Watches the real flushes. Only what was committed before one began survives a power cut."""

    def __init__(self, site, store, log, lease):
        self.site, self.store, self.log, self.lease = site, store, log, lease
        self.records = self.events = self.flushes = 0
        self.ready, self.broken = threading.Event(), False
        self.ready.set()
        self._flush, log.database.flush = log.database.flush, self.flush

    def flush(self):
        [committed] = self.site.sql("SELECT count(*), (SELECT count(*) FROM events) FROM audit")
        self.flushes += 1
        assert self.ready.wait(60)
        if self.broken:
            raise StoreError("the disk failed")
        self._flush()
        self.records, self.events = committed

    def head(self):
        [head] = read_heads(self.log.folder)
        assert head.seq <= self.records
        return head.seq

    async def decide(self, announce=None):
        seq = await self.log.record(self.lease, entry(), announce)
        assert self.head() >= seq
        return seq


@pytest.fixture
async def disk(tmp_path):
    site = Site(tmp_path / "home")
    async with site.open() as (store, log):
        watched = Disk(site, store, log, await store.create_loop(loop(), TTL))
        yield watched
        watched.ready.set()


async def test_the_event_of_a_decision_is_flushed_with_it(disk):
    """Else, after a power cut, the model would be told that a call which ran did not."""

    await disk.decide(announcing(disk.store, disk.lease))
    assert (disk.records, disk.events) == (1, 1)


async def test_decisions_wait_for_a_flush_that_began_after_them_and_share_it(disk):
    returned = []

    async def decide():
        returned.append(await disk.decide())

    disk.ready.clear()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(decide)
        await until(lambda: disk.flushes)
        for _ in range(10):
            tasks.start_soon(decide)
        await until(lambda: disk.site.sql("SELECT count(*) FROM audit") == [(11,)])
        assert (returned, disk.head()) == ([], 0)
        disk.ready.set()
    assert (len(returned), disk.head(), disk.flushes) == (11, 11, 2)


async def test_a_decision_that_cannot_be_flushed_fails_and_gets_no_head(disk):
    disk.broken = True
    with pytest.raises(StoreError, match="the disk failed"):
        await disk.decide()
    assert disk.head() == 0


async def test_the_timer_saves_an_outcomes_head_after_its_flush(disk):
    for decision in (1, 3):
        assert await disk.decide() == decision
        disk.ready.clear()
        flushes = disk.flushes
        await disk.log.record_outcome(decision, "success", 0.1)
        await until(lambda before=flushes: disk.flushes > before)
        assert disk.head() == decision
        disk.ready.set()
        await until(lambda outcome=decision + 1: disk.head() == outcome)


async def test_a_decision_and_its_event_are_stored_together_or_not_at_all(site):
    async with site.open() as (store, log):
        lease = await store.create_loop(loop(), 0)
        assert await log.record(lease, entry(), announcing(store, lease)) == 1
        with pytest.raises(StoreError):
            await log.record(lease, entry(), announcing(store, lease, kind=None))
        taken = await store.acquire("one", TTL)
        with pytest.raises(LeaseLost):
            await log.record(lease, entry(), announcing(store, lease))
        assert await log.record(taken, entry(), announcing(store, taken)) == 2
        stored = [event.payload for event in await read_all(store)]
        assert stored == [{"verdict": "allow", "audit_seq": seq} for seq in (1, 2)]
        assert (await verify_store(log)).records == 2


async def test_closing_saves_an_outcomes_head(site, monkeypatch):
    monkeypatch.setattr(module, "_ANCHOR_SECONDS", 3600)
    async with site.open() as (store, log):
        seq = await log.record(await store.create_loop(loop(), TTL), entry())
        await log.record_outcome(seq, "success", 0.1)
        assert [head.seq for head in read_heads(log.folder)] == [1]
    assert [head.seq for head in read_heads(log.folder)] == [2]


async def test_a_head_that_the_timer_could_not_save_is_logged_and_saved_at_close(tmp_path, caplog):
    site = Site(tmp_path / "home")
    async with site.open() as (store, log):
        disk = Disk(site, store, log, await store.create_loop(loop(), TTL))
        seq = await disk.decide()
        disk.broken = True
        await log.record_outcome(seq, "success", 0.1)
        await until(lambda: "the disk failed" in caplog.text)
        assert disk.head() == 1
        disk.broken = False
    assert disk.head() == 2
