"""Delivers new events to observers. Each is only a cursor, so a slow one costs no memory."""

import asyncio
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

import anyio

from fuse_daemon.core.events import ENDS, Event
from fuse_daemon.services.store.base import Store

_RECENT = 64
_PAGE = 256


class Feed:
    """The latest events of one observed loop. Whoever falls behind them reads the store."""

    def __init__(self, store: Store, loop_id: str) -> None:
        # Each observer's flag, which a change sets.
        self.observers: set[asyncio.Event] = set()
        self._changes = 0
        self._store, self._loop_id = store, loop_id
        self._recent: deque[Event] = deque(maxlen=_RECENT)
        # The log's last seq, if nothing unknown to us can have been appended since.
        self._head: int | None = None
        self._last_end = 0
        self._ended = anyio.Event()
        self._reading = anyio.Lock(fast_acquire=True)

    def publish(self, events: Sequence[Event]) -> None:
        self._remember(events)
        self.wake(events[-1].seq)
        if events[-1].kind in ENDS:
            self._last_end = events[-1].seq
            self._ended.set()
            self._ended = anyio.Event()

    async def linger(self, seq: int, seconds: float) -> None:
        """Lets events after `seq` gather, but never delays the end of a request."""
        if self._last_end < seq and self._known_after(seq) is not None:
            with anyio.move_on_after(seconds):
                await self._ended.wait()

    def wake(self, head: int | None = None) -> None:
        self._head = head
        self._changes += 1
        for woken in self.observers:
            woken.set()

    async def after(self, seq: int) -> Sequence[Event]:
        if (known := self._known_after(seq)) is not None:
            return known
        # Observers at the same place share one read.
        async with self._reading:
            if (known := self._known_after(seq)) is not None:
                return known
            changes = self._changes
            events = await self._store.read(self._loop_id, seq, _PAGE)
            if events:
                self._remember(events)
            elif changes == self._changes:
                self._head = seq
            return events

    def _known_after(self, seq: int) -> list[Event] | None:
        if self._recent and self._recent[0].seq - 1 <= seq < self._recent[-1].seq:
            return list(islice(self._recent, seq + 1 - self._recent[0].seq, None))
        return [] if seq == self._head else None

    def _remember(self, events: Sequence[Event]) -> None:
        last = self._recent[-1].seq if self._recent else 0
        if events[0].seq > last + 1:
            self._recent.clear()
        self._recent.extend(event for event in events if event.seq > last)


class Feeds:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._feeds: dict[str, Feed] = {}

    def get(self, loop_id: str) -> Feed | None:
        return self._feeds.get(loop_id)

    def wake(self, loop_id: str | None) -> None:
        if loop_id is None:
            for feed in self._feeds.values():
                feed.wake()
        elif loop_id in self._feeds:
            self._feeds[loop_id].wake()

    @contextmanager
    def follow(self, loop_id: str, woken: asyncio.Event) -> Iterator[Feed]:
        """Sets `woken` at each change."""
        feed = self._feeds.get(loop_id) or Feed(self._store, loop_id)
        self._feeds[loop_id] = feed
        feed.observers.add(woken)
        try:
            yield feed
        finally:
            feed.observers.remove(woken)
            if not feed.observers:
                del self._feeds[loop_id]
