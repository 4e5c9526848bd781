"""Streams a loop's stored events and then its live ones to one observer."""

from collections.abc import AsyncGenerator, Sequence

import anyio

from fuse_daemon.core.errors import Unavailable
from fuse_daemon.core.events import Event
from fuse_daemon.core.payloads import LoopFinished
from fuse_daemon.engine.hosting.host import LoopHost
from fuse_daemon.engine.hosting.interfaces import LoopRequest
from fuse_daemon.services.store.base import LoopRecord

KEEPALIVE_SECONDS = 20.0


async def follow(
    host: LoopHost, record: LoopRecord, cursor: int, loop_request: LoopRequest | None, linger: float
) -> AsyncGenerator[Sequence[Event], None]:
    finished = not record.live and cursor == record.last_seq
    keepalive_at = anyio.current_time() + KEEPALIVE_SECONDS
    check_holder = True
    with host.feeds.follow(record.id) as feed:
        while True:
            changed = feed.changed
            if events := await feed.after(cursor):
                cursor, finished = events[-1].seq, events[-1].kind == LoopFinished.kind
                yield events
                if linger:
                    await feed.linger(cursor, linger)
                keepalive_at = anyio.current_time() + KEEPALIVE_SECONDS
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
            patience = min(keepalive_at - anyio.current_time(), host.timing.lease_ttl / 2)
            with anyio.move_on_after(patience):
                await changed.wait()
            # Nothing new, after a wait or a wake, may mean that the holder has gone.
            check_holder = record.id not in host.failures and not await feed.after(cursor)
            if anyio.current_time() >= keepalive_at:
                yield ()
                keepalive_at = anyio.current_time() + KEEPALIVE_SECONDS


async def _is_over(host: LoopHost, record: LoopRecord, cursor: int) -> bool:
    # Mail first: taking it and logging it are one transaction.
    if await host.has_input(record):
        return False
    return (await host.refresh(record)).last_seq == cursor
