import itertools

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fuse_daemon.core.errors import BadRequest, NotFound
from fuse_daemon.core.events import Draft, Node
from fuse_daemon.services.store.base import LeaseLost
from fuse_daemon.services.store.loops import READ_BYTES
from tests.support.properties import seeded
from tests.support.stores import TTL, loop, read_all

AWKWARD = "nul\0 lone\udc80 é 100% ? '\\ \x01"
texts = st.text(st.sampled_from("a\0\x01\n'\"\\%?é😀\udc80"), max_size=6)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)
kinds = st.sampled_from(["model.delta", "tool.call", AWKWARD])
nodes = st.builds(Node, texts, texts, st.integers(0, 5))
drafts = st.builds(
    Draft, kinds, st.dictionaries(texts, values, max_size=2), nodes, st.integers(0, 9)
)
steps = st.lists(st.lists(drafts, max_size=3) | st.just("takeover"), max_size=6)
example_ids = itertools.count()


@seeded(30)
@given(steps=steps, after=st.integers(0, 8), limit=st.integers(1, 5), skipped=st.sets(kinds))
def test_the_log_is_exactly_what_its_holders_appended(site, steps, after, limit, skipped):
    async def check():
        loop_id, written, returned = f"loop{next(example_ids)}", [], []
        async with site.open() as (holder, _), site.open() as (other, _):
            lease = await holder.create_loop(loop(loop_id), 0)
            for step in steps:
                if step == "takeover":
                    stale, lease = lease, await other.acquire(loop_id, 0)
                    with pytest.raises(LeaseLost):
                        await holder.append(stale, [Draft("stale", {})])
                    holder, other = other, holder
                else:
                    returned += await holder.append(lease, step)
                    written += step
            events = await read_all(other, loop_id)
            assert events == returned
            assert [event.seq for event in events] == list(range(1, len(written) + 1))
            assert written == [
                Draft(e.kind, e.payload, Node(e.node_id, e.parent_id, e.depth), e.turn)
                for e in events
            ]
            assert await read_all(other, loop_id, after, limit, skip_kinds=skipped) == [
                event for event in events[after:] if event.kind not in skipped
            ]
            assert (await other.get_loop("acme", loop_id)).last_seq == len(written)

    anyio.run(check)


@pytest.mark.anyio
async def test_concurrent_appends_get_gapless_numbers(site):
    async def write(name):
        for number in range(70):
            await store.append(lease, [Draft(name, {"n": number}), Draft(name, {"n": number})])

    async with site.open() as (store, _):
        lease = await store.create_loop(loop(), TTL)
        async with anyio.create_task_group() as tasks:
            for name in "abcdefgh":
                tasks.start_soon(write, name)
        events = await read_all(store)
    assert [event.seq for event in events] == list(range(1, 1121))
    assert [(e.kind, e.payload) for e in events[::2]] == [(e.kind, e.payload) for e in events[1::2]]


@pytest.mark.anyio
async def test_a_cancelled_append_returns_or_leaves_nothing(site):
    returned = []
    async with site.open() as (store, _):
        lease = await store.create_loop(loop(), TTL)
        for step in range(30):
            with anyio.move_on_after(step / 10_000):
                while True:
                    returned += await store.append(lease, [Draft("a", {}), Draft("b", {})])
        assert await read_all(store) == returned != []


@pytest.mark.anyio
async def test_a_failed_append_changes_nothing(site):
    async with site.open() as (store, _):
        lease = await store.create_loop(loop(), TTL)
        with pytest.raises(AttributeError):
            await store.append(lease, [Draft("good", {}), Draft("bad", {}, None)], status="done")
        assert (await store.append(lease, [Draft("next", {})]))[0].seq == 1
        assert (await store.get_loop("acme", "one")).status == "running"


@pytest.mark.anyio
async def test_a_page_is_bounded_in_bytes_but_never_empty(site):
    async with site.open() as (store, _):
        lease = await store.create_loop(loop(), TTL)
        await store.append(lease, [Draft("big", {"text": "x" * READ_BYTES})] * 3)
        assert [event.seq for event in await store.read("one", 1, 100)] == [2]
        assert await store.read("one", 2**64 - 1, 100) == []


@pytest.mark.anyio
async def test_a_loop_survives_a_restart_whatever_its_text(site):
    record = loop(workspace=AWKWARD, subject=AWKWARD, options={"a": AWKWARD})
    async with site.open() as (store, _):
        lease = await store.create_loop(record, TTL)
        with pytest.raises(BadRequest, match="exists already"):
            await store.create_loop(loop(), TTL)
        await store.update_loop(lease, model="glm", options={}, title=AWKWARD)
        await store.update_loop(lease, model="kimi", options={"b": AWKWARD})
        [event] = await store.append(lease, [Draft("note", {})], status="parked")
        await store.release(lease)
    async with site.open() as (store, _):
        [found] = await store.list_loops("acme", AWKWARD, workspace=AWKWARD)
        assert found == await store.get_loop("acme", "one")
        assert await store.get_loop("acme", AWKWARD) is None
    changes = {"model": "kimi", "options": {"b": AWKWARD}, "status": "parked", "last_seq": 1}
    assert found == replace(
        record, title=AWKWARD, created=found.created, updated=event.ts, **changes
    )


@pytest.mark.anyio
async def test_loops_are_listed_for_their_owner_latest_first(site):
    async def listed(**filters):
        return [found.id for found in await store.list_loops("acme", "ada", **filters)]

    async with site.open() as (store, _):
        first = await store.create_loop(loop("a1"), TTL)
        for record in (
            loop("a2", workspace="/other"),
            loop("b1"),
            loop("a3", tenant="rival"),
            loop("a4", subject="bob"),
        ):
            await store.create_loop(record, TTL)
        await store.append(first, [Draft("note", {})])
        assert await listed() == ["a1", "b1", "a2"]
        assert await listed(prefix="a", limit=5) == ["a1", "a2"]
        assert await listed(prefix="%") == []
        assert await listed(workspace="/src", limit=1) == ["a1"]
        assert await store.get_loop("acme", "a3") is None


@pytest.mark.anyio
async def test_mail_stays_until_an_append_consumes_it(site):
    async with site.open() as (store, _), site.open() as (other, _):
        lease = await store.create_loop(loop(), TTL)
        await other.post("one", "input", {"text": AWKWARD})
        await other.post("one", "cancel", {})
        first, second = await store.mail("one")
        assert (first.kind, first.body) == ("input", {"text": AWKWARD})
        await store.append(lease, [], consumed=[second.id])
        await other.post("one", "answer", {})
        again, third = await store.mail("one")
        assert again == first
        assert third.id > second.id

        await store.append(lease, [Draft("note", {})])
        await store.delete_loop(lease)
        assert (await store.mail("one"), await read_all(store)) == ([], [])
        with pytest.raises(NotFound):
            await other.post("one", "input", {})
