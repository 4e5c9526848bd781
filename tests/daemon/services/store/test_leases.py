import anyio
import pytest

from fuse_daemon.core.events import Draft
from fuse_daemon.services.audit.base import AuditQuery
from fuse_daemon.services.store.base import LeaseLost
from tests.support.stores import TTL, entry, loop, read_all, until

pytestmark = pytest.mark.anyio


async def test_a_live_lease_is_exclusive_until_released(site):
    async with site.open() as (first, _), site.open() as (second, _):
        lease = await first.create_loop(loop(), TTL)
        assert await second.acquire("one", TTL) is None
        assert await second.acquire("unknown", TTL) is None
        assert (await second.get_loop("acme", "one")).holder == first.instance
        assert (await second.count_held("acme"), await second.count_held("rival")) == (1, 0)
        await first.release(lease)
        assert await second.count_held("acme") == 0
        with pytest.raises(LeaseLost):
            await first.append(lease, [])
        assert (await first.acquire("one", TTL)).fence > lease.fence


async def test_renewing_keeps_leases_and_names_the_lost(site):
    async with site.open() as (first, _), site.open() as (second, _):
        leases = [await first.create_loop(loop(name), 0) for name in ("kept", "taken")]
        assert (await second.get_loop("acme", "kept")).holder in ("", first.instance)
        assert await second.acquire("taken", TTL)
        assert await first.renew(leases, TTL) == {"taken"}
        assert await second.acquire("kept", TTL) is None


async def test_a_lease_is_refused_to_whoever_has_not_seen_the_whole_log(site):
    async with site.open() as (first, _), site.open() as (second, _):
        lease = await first.create_loop(loop(), TTL)
        await first.append(lease, [Draft("note", {})])
        await first.release(lease)
        assert await second.acquire("one", TTL, last_seq=0) is None
        assert await second.acquire("one", TTL, last_seq=1)


async def test_an_earlier_holder_can_write_nothing(site):
    async with site.open() as (old, log), site.open() as (new, _):
        stale = await old.create_loop(loop(), 0)
        await new.acquire("one", TTL)
        for write in (
            lambda: old.append(stale, [Draft("note", {})], status="done"),
            lambda: old.update_loop(stale, model="other", options={}),
            lambda: old.delete_loop(stale),
            lambda: log.record(stale, entry()),
        ):
            with pytest.raises(LeaseLost):
                await write()
        await old.release(stale)
        found = await new.get_loop("acme", "one")
        assert (found.holder, found.status, found.model) == (new.instance, "running", "glm")
        assert (await read_all(new), await log.decisions(AuditQuery())) == ([], [])


async def test_one_of_many_rivals_gets_the_lease(site):
    won = []

    async def compete(store):
        won.append(await store.acquire("one", TTL))

    async with site.open() as (first, _), site.open() as (second, _):
        await first.create_loop(loop(), 0)
        async with anyio.create_task_group() as tasks:
            for store in [first, second] * 6:
                tasks.start_soon(compete, store)
    assert len([lease for lease in won if lease]) == 1


async def test_watch_reports_what_other_instances_change(site):
    seen = []
    async with (
        site.open() as (watcher, _),
        site.open() as (other, _),
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(watcher.watch, seen.append)
        await until(lambda: None in seen or not site.dsn)
        await watcher.append(await watcher.create_loop(loop("own"), TTL), [Draft("note", {})])
        leases = {name: await other.create_loop(loop(name), TTL) for name in "abc"}
        await other.append(leases["a"], [Draft("note", {})])
        await other.post("b", "input", {})
        await other.release(leases["c"])
        await until(lambda: "c" in seen)
        tasks.cancel_scope.cancel()
    assert [loop_id for loop_id in seen if loop_id] == ["a", "b", "c"]


async def test_instances_can_start_together_on_an_empty_store(site):
    async def start(name):
        async with site.open() as (store, log):
            await log.record(await store.create_loop(loop(name), TTL), entry())

    async with anyio.create_task_group() as tasks:
        for number in range(20):
            tasks.start_soon(start, str(number))
    assert site.sql("SELECT count(*), max(seq) FROM audit") == [(20, 20)]
