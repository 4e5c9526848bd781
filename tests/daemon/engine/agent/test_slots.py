import anyio
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fuse_daemon.engine.agent.subagents import _Slot

# A spawn: the steps before it begins, the steps that its child runs, and whether it then fails.
SPAWNS = st.tuples(st.integers(0, 12), st.integers(0, 6), st.booleans())


async def steps(count):
    for _ in range(count):
        await anyio.lowlevel.checkpoint()


async def play(places, parents, cancel_after):
    semaphore = anyio.Semaphore(places)

    async def spawn(parent, delay, work, fails):
        await steps(delay)
        child = _Slot(semaphore)
        try:
            async with parent.lent():
                try:
                    await child.take()
                    await steps(work)
                finally:
                    child.give_back()
                if fails:
                    raise OSError
        except OSError:
            pass

    async def run_parent(spawns):
        slot = _Slot(semaphore)
        try:
            await slot.take()
            async with anyio.create_task_group() as reply:
                for each in spawns:
                    reply.start_soon(spawn, slot, *each)
            assert slot._held, "it would go on outside the limit"
        finally:
            slot.give_back()

    async with anyio.create_task_group() as tree:
        for spawns in parents:
            tree.start_soon(run_parent, spawns)
        await steps(500 if cancel_after is None else cancel_after)
        if cancel_after is None and semaphore.statistics().tasks_waiting:
            pytest.fail("deadlock")
        tree.cancel_scope.cancel()
    assert semaphore.value == places


@given(
    st.integers(1, 3),
    st.lists(st.lists(SPAWNS, min_size=1, max_size=3), min_size=1, max_size=3),
    st.none() | st.integers(0, 30),
)
@example(1, [[(0, 0, False), (6, 0, False)], [(0, 6, False)]], None)
def test_lent_places_never_deadlock_or_leak(places, parents, cancel_after):
    anyio.run(play, places, parents, cancel_after)
