"""The daemon's open connections to model servers, kept for the next call."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module

import anyio

from fuse_daemon.services.models.base import ModelError
from fuse_daemon.services.models.routes.direct import DirectConnection
from fuse_daemon.services.models.routes.http import HttpConnection
from fuse_daemon.services.network import NetworkSettingError, Upstream

_MAX_IDLE = 64


class Connections:
    """Lends each call a connection of its own.

    A shared httpcore pool scans all its connections for each one of them on every request, which
    stalls the event loop once a hundred loops use it.
    """

    def __init__(self) -> None:
        self._idle: list[tuple[Upstream, HttpConnection]] = []

    @asynccontextmanager
    async def lend(self, destination: Upstream) -> AsyncIterator[HttpConnection]:
        connection = self._take(destination) or await _new(destination)
        try:
            yield connection
            with anyio.CancelScope(shield=True):
                await connection.finish()
        except BaseException as error:
            await _close(connection)
            if isinstance(error, NetworkSettingError):
                raise ModelError(str(error)) from None
            raise
        self._idle.append((destination, connection))
        if len(self._idle) > _MAX_IDLE:
            await _close(self._idle.pop(0)[1])

    async def aclose(self) -> None:
        while self._idle:
            await _close(self._idle.pop()[1])

    def _take(self, destination: Upstream) -> HttpConnection | None:
        for position in reversed(range(len(self._idle))):
            if self._idle[position][0] == destination:
                return self._idle.pop(position)[1]
        return None


async def _new(destination: Upstream) -> HttpConnection:
    if not destination.proxy:
        return DirectConnection(destination)
    # httpcore is slow to import, and other loops must not wait for that.
    await anyio.to_thread.run_sync(import_module, f"{__package__}.proxied")
    from fuse_daemon.services.models.routes.proxied import ProxiedConnection

    return ProxiedConnection(destination)


async def _close(connection: HttpConnection) -> None:
    with anyio.CancelScope(shield=True):
        await connection.aclose()
