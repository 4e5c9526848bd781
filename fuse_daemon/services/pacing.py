"""Keeps a stream that arrives at full speed from starving the other loops in the daemon."""

import asyncio
import time
from collections.abc import AsyncIterable
from typing import Self

import anyio
from anyio.lowlevel import RunVar

# The part of the processor's time that one stream may use. A real model stays far below it.
_SHARE = 0.15
# Work that a stream may do at once, so that a short reply never waits.
_BURST_SECONDS = 0.02
# Streams over their share work in turns of this length.
_TURN_SECONDS = 0.001
# The reader gets no chance to pause within one piece.
_PIECE_BYTES = 2048
# The assumed cost of a piece whose time cannot be measured, because other tasks ran meanwhile.
_UNMEASURED_SECONDS = 0.00005
_waiting_line: RunVar[anyio.Lock] = RunVar("paced streams")


class PacedStream:
    """Yields the same bytes in small pieces, and pauses when reading them takes too much time.

    The time between two pieces counts, so it includes the caller's parsing.
    """

    def __init__(self, source: AsyncIterable[bytes]) -> None:
        self._source = aiter(source)
        self._data, self._position = b"", 0
        self._credit, self._credited_at = _BURST_SECONDS, time.monotonic()
        self._working_since: float | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if self._charge() < -_TURN_SECONDS:
            await self._pause()
        while self._position >= len(self._data):
            self._data, self._position = await anext(self._source), 0
        self._position += _PIECE_BYTES
        return self._data[self._position - _PIECE_BYTES : self._position]

    def _charge(self) -> float:
        now, worked = time.monotonic(), time.thread_time()
        if self._working_since is None:
            cost = _UNMEASURED_SECONDS
            # This runs as soon as the task gives way to others.
            asyncio.get_running_loop().call_soon(self._stop_measuring)
        else:
            cost = worked - self._working_since
        self._credit = min(_BURST_SECONDS, self._credit + (now - self._credited_at) * _SHARE) - cost
        self._credited_at, self._working_since = now, worked
        return self._credit

    def _stop_measuring(self) -> None:
        self._working_since = None

    async def _pause(self) -> None:
        # Streams pause one after another, so that ten floods together get the share of one.
        if (line := _waiting_line.get(None)) is None:
            _waiting_line.set(line := anyio.Lock())
        async with line:
            await anyio.sleep(-self._credit / _SHARE)
        self._credit, self._credited_at = 0, time.monotonic()
        self._charge()
