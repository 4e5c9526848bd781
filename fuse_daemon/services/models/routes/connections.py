"""The daemon's open connections to model servers, kept for the next call."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from httpcore2 import AsyncConnectionPool

from fuse_daemon.services.models.base import ModelError
from fuse_daemon.services.network import NetworkSettingError, Upstream

_MAX_IDLE = 64
_KEEP_SECONDS = 60


class Connections:
    """Lends each call a pool of its own, which holds one connection.

    A shared pool scans all its connections for each one of them on every request, which stalls
    the event loop once a hundred loops use it.
    """

    def __init__(self) -> None:
        self._idle: list[tuple[Upstream, AsyncConnectionPool]] = []

    @asynccontextmanager
    async def lend(self, destination: Upstream) -> AsyncIterator[AsyncConnectionPool]:
        try:
            pool = self._take(destination) or await destination.pool(_KEEP_SECONDS)
        except NetworkSettingError as error:
            raise ModelError(str(error)) from None
        try:
            yield pool
        except BaseException:
            await _close(pool)
            raise
        self._idle.append((destination, pool))
        if len(self._idle) > _MAX_IDLE:
            await _close(self._idle.pop(0)[1])

    async def aclose(self) -> None:
        while self._idle:
            await _close(self._idle.pop()[1])

    def _take(self, destination: Upstream) -> AsyncConnectionPool | None:
        for position in reversed(range(len(self._idle))):
            if self._idle[position][0] == destination:
                return self._idle.pop(position)[1]
        return None


async def _close(pool: AsyncConnectionPool) -> None:
    with anyio.CancelScope(shield=True):
        await pool.aclose()
