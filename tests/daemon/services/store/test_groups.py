"""Appends of several loops share a commit, and stay as independent as if they did not."""

import asyncio
import itertools
from contextlib import closing

import anyio
import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuse_daemon.core.events import Draft, Node
from fuse_daemon.services.store.base import Lease, LeaseLost, StoreError
from fuse_daemon.services.store.groups import MAX_BYTES, Append, CommitGroups
from tests.support.properties import seeded
from tests.support.stores import TTL, Site, append_all, loop, read_all, until

AWKWARD = 'it\'s \\ "%s" ? \0 \ud800 \x01 é'
example_ids = itertools.count()


@pytest.mark.anyio
async def test_loops_that_append_at_once_share_a_commit_and_are_each_announced(site):
    seen = []
    async with site.open() as (store, _), site.open() as (watcher, _):
        leases = [await store.create_loop(loop(name), TTL) for name in "abcde"]
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watcher.watch, seen.append)
            await until(lambda: None in seen or not site.dsn)
            results = await append_all(store, leases)
            await until(lambda: set(seen) >= set("abcde"))
            tasks.cancel_scope.cancel()
    assert len({event.ts for events in results.values() for event in events}) == 1


@pytest.mark.anyio
async def test_a_loop_whose_row_is_locked_does_not_hold_up_its_group(postgres, tmp_path):
    site = Site(tmp_path / "home", postgres.new_database())
    async with site.open() as (store, _):
        leases = [await store.create_loop(loop(name), TTL) for name in "abc"]
        with closing(psycopg.connect(site.dsn)) as other:
            other.execute("SELECT FROM fuse.loops WHERE id = 'b' FOR UPDATE")
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(append_all, store, leases)
                await until(lambda: site.sql("SELECT count(*) FROM events") == [(2,)])
                other.commit()
        assert [len(await read_all(store, name)) for name in "abc"] == [1, 1, 1]


@pytest.mark.anyio
@pytest.mark.parametrize("end", ["failure", "cancellation"])
async def test_a_stuck_group_lets_the_next_pass_and_its_end_reaches_all_its_loops(end):
    async def commit(appends):
        if appends[0].lease.loop_id == "a":
            stuck.set()
            await broken.wait()
            raise StoreError("the disk failed")
        return {each.lease.loop_id: each.numbered(1, 0.0) for each in appends}

    def join(name):
        append = Append(Lease(name, 1), [Draft("note", {})], ["{}"], None, ())
        return asyncio.create_task(groups.join(append))

    groups, stuck, broken = CommitGroups(commit), asyncio.Event(), asyncio.Event()
    leader, follower = join("a"), join("b")
    await stuck.wait()
    assert [event.seq for event in await join("c")] == [1]
    broken.set() if end == "failure" else leader.cancel()
    with pytest.raises(StoreError, match="disk failed" if end == "failure" else "may or may not"):
        await follower
    with pytest.raises(StoreError if end == "failure" else asyncio.CancelledError):
        await leader


good = st.lists(st.sampled_from(["note", AWKWARD]), min_size=1, max_size=3)
faulty = st.sampled_from(["bad row", "large", "empty", "pause", "cancel", "takeover"])


@seeded(25)
@given(scripts=st.lists(st.lists(good | faulty, min_size=2, max_size=6), min_size=2, max_size=6))
def test_each_log_holds_what_its_loop_was_told_whatever_the_others_do(site, scripts):
    async def play(store, other, lease, script):
        told, lost, status = [], False, "running"

        async def append(drafts, **options):
            events = await store.append(lease, drafts, **options)
            assert [(e.kind, e.node_id, e.payload) for e in events] == [
                (d.kind, d.node.id, d.payload) for d in drafts
            ]
            told.extend(events)
            # Another instance sees them, so they were committed before the call returned.
            assert (await other.get_loop("acme", name)).last_seq == len(told)

        name = lease.loop_id
        for number, step in enumerate(script):
            if step == "pause":
                await anyio.lowlevel.checkpoint()
            elif step == "takeover":
                lost = bool(await other.acquire(name, 0))
            elif lost:
                with pytest.raises(LeaseLost):
                    await append([Draft("stale", {})], status="error")
            elif step == "bad row":
                with pytest.raises(StoreError):
                    await append([Draft("good", {}), Draft(None, {})], status="error")
            elif step == "cancel":
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(append, [Draft("cancelled", {})])
                    await anyio.lowlevel.checkpoint()
                    tasks.cancel_scope.cancel()
            elif step in ("large", "empty"):
                await append([Draft("note", {"text": "x" * MAX_BYTES})] * (step == "large"))
            else:
                status = ("parked", "running")[number % 2]
                drafts = [Draft(text, {text: [name, number]}, Node(text)) for text in step]
                await append(drafts, status=status)
        assert await read_all(other, name) == told
        assert [event.seq for event in told] == list(range(1, len(told) + 1))
        assert (await other.get_loop("acme", name)).status == status

    async def check():
        async with site.open() as (store, _), site.open() as (other, _):
            leases = [await store.create_loop(loop(f"l{next(example_ids)}"), 0) for _ in scripts]
            async with anyio.create_task_group() as tasks:
                for lease, script in zip(leases, scripts, strict=True):
                    tasks.start_soon(play, store, other, lease, script)

    anyio.run(check)
