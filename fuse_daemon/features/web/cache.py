"""Caches the pages and search results that a loop has downloaded."""

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import anyio
from msgspec import Struct, field

from fuse_daemon.features.web.download import WebError

T = TypeVar("T")


class _CacheEntry(Struct, Generic[T]):
    lock: anyio.Lock = field(default_factory=anyio.Lock)
    value: T | None = None
    expires: float = 0
    failure: str = ""
    failures: int = 0


class Cache(Generic[T]):
    """Agents that ask for one key at once share one load. A failed load is not cached."""

    def __init__(self, size: int, seconds: float) -> None:
        self._size = size
        self._seconds = seconds
        self._entries: dict[str, _CacheEntry[T]] = {}

    async def get(self, key: str, load: Callable[[], Awaitable[T]]) -> T:
        entry = self._entries[key] = self._entries.pop(key, _CacheEntry())
        if len(self._entries) > self._size:
            del self._entries[next(iter(self._entries))]
        failures = entry.failures
        async with entry.lock:
            if entry.value is None or anyio.current_time() >= entry.expires:
                if entry.failures > failures:
                    raise WebError(entry.failure)
                try:
                    entry.value = await load()
                except WebError as error:
                    entry.failure = str(error)
                    entry.failures += 1
                    raise
                entry.expires = anyio.current_time() + self._seconds
            return entry.value
