import itertools

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuse_daemon.services import pacing
from fuse_daemon.services.pacing import PacedStream


async def source(chunks):
    for chunk in chunks:
        yield chunk


@settings(max_examples=30)
@given(st.lists(st.binary(max_size=5) | st.just(bytes(range(256)) * 20), max_size=5))
def test_the_bytes_are_unchanged(chunks):
    async def read():
        return [piece async for piece in PacedStream(source(chunks))]

    pieces = anyio.run(read)
    assert b"".join(pieces) == b"".join(chunks)
    assert all(pieces)


@pytest.mark.anyio
@pytest.mark.parametrize("chunk", [b"a", b"a" * 65536], ids=["tiny", "large"])
async def test_other_tasks_run_beside_a_stream_that_never_waits(chunk):
    others_ran = anyio.Event()

    async def other():
        others_ran.set()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(other)
        async for _ in PacedStream(source(itertools.repeat(chunk, 2_000_000))):
            if others_ran.is_set():
                return
        pytest.fail("the stream kept the event loop to itself")


@pytest.mark.anyio
async def test_a_short_reply_never_pauses(monkeypatch):
    monkeypatch.delattr(pacing.PacedStream, "_pause")
    assert len([piece async for piece in PacedStream(source([b"a"] * 20))]) == 20
