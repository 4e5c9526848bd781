"""Streams a loop's stored events and then its live ones to one observer."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import closing
from time import monotonic

from fuse_daemon.core.errors import Unavailable
from fuse_daemon.core.events import Event
from fuse_daemon.core.payloads import LoopFinished
from fuse_daemon.engine.hosting.host import LoopHost
from fuse_daemon.engine.hosting.interfaces import LoopRequest
from fuse_daemon.services.store.base import LoopRecord

KEEPALIVE_SECONDS = 20.0


class _Signal(asyncio.Event):
    """One timer serves many waits, so that an event need not pay for setting one."""

    _timer: asyncio.TimerHandle | None = None

    async def wait_at_most(self, seconds: float) -> None:
        """May return early, when the time of an earlier wait is up."""
        self._timer = self._timer or asyncio.get_running_loop().call_later(seconds, self._ring)
        await self.wait()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _ring(self) -> None:
        self._timer = None
        self.set()


async def follow(
    host: LoopHost, record: LoopRecord, cursor: int, loop_request: LoopRequest | None, linger: float
) -> AsyncGenerator[Sequence[Event], None]:
    finished = not record.live and cursor == record.last_seq
    keepalive_at = monotonic() + KEEPALIVE_SECONDS
    check_holder, changed = True, _Signal()
    with closing(changed), host.feeds.follow(record.id, changed) as feed:
        while True:
            changed.clear()
            if events := await feed.after(cursor):
                cursor, finished = events[-1].seq, events[-1].kind == LoopFinished.kind
                yield events
                if linger:
                    await feed.linger(cursor, linger)
                keepalive_at = monotonic() + KEEPALIVE_SECONDS
                continue
            if finished and await _is_over(host, record, cursor):
                return
            if check_holder and record.id not in host.loops:
                if host.draining:
                    raise Unavailable("This instance is shutting down. Connect again.")
                await host.refresh(record)
                if loop_request:
                    await host.revive(record, loop_request)
            if not changed.is_set() and (failure := host.failures.get(record.id)):
                raise Unavailable(failure)
            await changed.wait_at_most(min(keepalive_at - monotonic(), host.timing.lease_ttl / 2))
            # Nothing new, after a wait or a wake, may mean that the holder has gone.
            check_holder = record.id not in host.failures and not await feed.after(cursor)
            if monotonic() >= keepalive_at:
                yield ()
                keepalive_at = monotonic() + KEEPALIVE_SECONDS


async def _is_over(host: LoopHost, record: LoopRecord, cursor: int) -> bool:
    # Mail first: taking it and logging it are one transaction.
    if await host.has_input(record):
        return False
    return (await host.refresh(record)).last_seq == cursor
