import signal
import traceback
from contextlib import asynccontextmanager, suppress

import anyio
import pytest

from fuse_daemon.core.events import Draft
from fuse_daemon.services.audit.review import verify_store
from fuse_daemon.services.store import postgres as driver
from fuse_daemon.services.store.base import LeaseLost, StoreError
from tests.support.postgres import PASSWORD
from tests.support.stores import TTL, Site, append_all, entry, loop, read_all, until

pytestmark = pytest.mark.anyio


@pytest.fixture
def site(postgres, tmp_path):
    return Site(tmp_path / "home", postgres.new_database())


@asynccontextmanager
async def lossy_link(site, port):
    """A relay that, for each word put in its list, drops one COMMIT `request` or its `reply`."""
    faults = []

    async def relay(client):
        async def requests():
            nonlocal fault
            async for data in client:
                fault = faults.pop() if faults and b"COMMIT" in data else None
                if fault == "request":
                    break
                await server.send(data)
            both.cancel_scope.cancel()

        fault = None
        with suppress(ExceptionGroup):
            async with client, await anyio.connect_tcp("127.0.0.1", port) as server:  # noqa: SIM117
                async with anyio.create_task_group() as both:
                    both.start_soon(requests)
                    async for data in server:
                        if fault == "reply":
                            break
                        await client.send(data)
                    both.cancel_scope.cancel()

    listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
    relay_port = listener.extra(anyio.abc.SocketAttribute.local_port)
    async with listener, anyio.create_task_group() as tasks:
        tasks.start_soon(listener.serve, relay)
        yield Site(site.home, site.dsn.replace(f":{port}/", f":{relay_port}/")), faults
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize("lost", [["request"], ["reply"], ["reply", "reply", "request"]], ids=str)
async def test_a_commit_in_doubt_happens_exactly_once(site, postgres, lost):
    async def announce(record):
        events.extend(await store.append(lease, [Draft("decision", {})], joint=record))

    async with lossy_link(site, postgres.port) as (linked, faults), linked.open() as (store, log):
        lease = await store.create_loop(loop(), TTL)
        faults += lost
        events = await store.append(lease, [Draft("note", {})])
        # This one finds its statement prepared.
        faults += lost
        events += await store.append(lease, [Draft("note", {})])
        faults += lost
        events += await store.append(lease, [Draft("first", {}), Draft("note", {})])
        faults += lost
        events += await store.append(lease, [Draft("note", {})], consumed=[1])
        faults += lost
        await store.post("one", "input", {})
        faults += lost
        assert await log.record(lease, entry()) == 1
        faults += lost
        assert await log.record(lease, entry(), announce) == 2
        assert faults == []
        assert await read_all(store) == events
        assert events[-1].payload == {"audit_seq": 2}
        assert (len(await store.mail("one")), (await verify_store(log)).records) == (1, 2)


@pytest.mark.parametrize("lost", ["request", "reply"])
async def test_an_append_in_doubt_is_still_fenced(site, postgres, lost):
    async with lossy_link(site, postgres.port) as (linked, faults), linked.open() as (store, _):
        lease = await store.create_loop(loop(), 0)
        events = await store.append(lease, [Draft("note", {})])
        async with site.open() as (other, _):
            events += await other.append(await other.acquire("one", TTL), [Draft("note", {})])
        faults.append(lost)
        with pytest.raises(LeaseLost):
            await store.append(lease, [Draft("note", {})])
        assert faults == []
        assert await read_all(store) == events


@pytest.mark.parametrize("lost", [["request"], ["reply"], ["reply", "request"]], ids=str)
async def test_a_group_in_doubt_happens_once_and_leaves_out_a_lost_lease(site, postgres, lost):
    async with lossy_link(site, postgres.port) as (linked, faults), linked.open() as (store, _):
        leases = [await store.create_loop(loop(name), 0) for name in "abc"]
        first = await append_all(store, leases)
        site.sql("UPDATE loops SET fence = fence + 1 WHERE id = 'b'")
        faults += lost
        second = await append_all(store, leases)
        assert (faults, second["b"]) == ([], None)
        for name in "abc":
            assert await read_all(store, name) == first[name] + (second[name] or [])
        assert [len(second[name]) for name in "ac"] == [1, 1]


@pytest.mark.parametrize("count", [1, 2, 3])
async def test_the_commits_of_a_turn_need_no_thread(site, monkeypatch, count):
    drafts = [Draft("note", {"n": number}) for number in range(count)]
    async with site.open() as (store, _):
        lease = await store.create_loop(loop(), TTL)
        events = await store.append(lease, drafts)
        with monkeypatch.context() as patch:
            patch.delattr(anyio.to_thread, "run_sync")
            events += await store.append(lease, drafts)
        assert await read_all(store) == events


async def test_a_page_reads_only_its_own_part_of_a_log_that_was_never_analyzed(site):
    async with site.open() as (store, _):
        site.sql("ALTER TABLE events SET (autovacuum_enabled = false)")
        lease = await store.create_loop(loop(), TTL)
        await store.append(lease, [Draft("note", {})] * 3000)
        assert len(await read_all(store, limit=100)) == 3000
    # A connection reports its counts when it ends.
    counts = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'events'"
    await until(lambda: site.sql(counts)[0][0] >= 3000)
    assert site.sql(counts)[0][0] < 3 * 3000


@pytest.mark.parametrize("mode", ["fast", "immediate"])
async def test_writers_and_watchers_outlive_a_server_restart(site, postgres, mode):
    seen, returned, decided = [], [], []

    async def write():
        while True:
            returned.extend(await store.append(lease, [Draft("note", {"n": len(returned)})]))
            decided.append(await log.record(lease, entry()))

    async with site.open() as (store, log), site.open() as (watcher, _):
        lease = await store.create_loop(loop(), TTL)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watcher.watch, seen.append)
            tasks.start_soon(write)
            await until(lambda: "one" in seen)
            await anyio.to_thread.run_sync(postgres.restart, mode)
            await until(lambda: seen.count(None) > 1 and seen[-1] == "one")
            tasks.cancel_scope.cancel()
        assert await read_all(watcher) == returned
        assert (await verify_store(log)).records == len(decided)


async def test_a_long_outage_is_an_error_and_then_passes(site, postgres, monkeypatch):
    monkeypatch.setattr(driver, "RETRY_SECONDS", 0.2)
    async with site.open() as (store, _):
        lease = await store.create_loop(loop(), TTL)
        postgres.stop()
        try:
            with pytest.raises(StoreError, match="Check that the server runs"):
                await store.append(lease, [Draft("lost", {})])
        finally:
            postgres.start()
        assert (await store.append(lease, [Draft("kept", {})]))[0].seq == 1


async def test_an_owner_suspended_in_a_transaction_is_taken_over_and_fenced(site):
    with site.spawn("freeze") as owner:
        try:
            assert owner.stdout.readline() == "frozen\n"
            async with site.open() as (store, log):
                with anyio.fail_after(60):
                    while not (lease := await store.acquire("one", TTL)):
                        await anyio.sleep(0.05)
                await log.record(lease, entry())
                owner.send_signal(signal.SIGCONT)
                assert owner.communicate(timeout=60)[0].split() == ["lost"] * 3
                assert (await store.get_loop("acme", "one")).title == "a task"
                assert await read_all(store) == []
                assert (await verify_store(log)).records == 1
        finally:
            owner.kill()


@pytest.mark.parametrize(
    ("dsn", "message"),
    [
        ("postgresql://fuse:wrong-hush@127.0.0.1:{port}/postgres", "authentication failed"),
        ("postgresql://fuse:{password}@127.0.0.1:{port}/missing", "does not exist"),
        ("postgresql://fuse:a@hush@127.0.0.1:{port}/postgres", "malformed"),
        ("postgresql://fuse:hush/hush@127.0.0.1:{port}/postgres", "malformed"),
        ("postgresql://fuse:hush%zz@127.0.0.1:{port}/postgres", "malformed"),
        ("host=127.0.0.1 port={port} password=a hush", "malformed"),
        ("mysql://fuse:hush@127.0.0.1:{port}/postgres", "malformed"),
    ],
)
async def test_a_bad_dsn_is_explained_without_its_password(postgres, tmp_path, dsn, message):
    site = Site(tmp_path, dsn.format(port=postgres.port, password=PASSWORD))
    with pytest.raises(StoreError, match=message) as raised:
        async with site.open():
            pass
    logged = "".join(traceback.format_exception(raised.value))
    assert "hush" not in logged
    assert PASSWORD not in logged
