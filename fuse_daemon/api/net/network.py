"""The entry point of the network binding."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fuse_daemon.api.service import Service
from fuse_daemon.engine.network_extensions import NetworkExtensions


@asynccontextmanager
async def open_network(
    service: Service,
    addr: str | None,
    extensions: NetworkExtensions,
    dev_directory: Path | None = None,
) -> AsyncIterator[None]:
    """Serves `addr`, and the routes with an address of their own. Leaving ends the streams.

    Drain the loops before leaving, so that their observers get the last events.
    With `dev_directory` and no tokens in the config, the dev token works there.
    """
    if addr is None and not any(route.addr for route in extensions.routes):
        yield
        return
    from fuse_daemon.api.net.server import serve

    async with serve(service, addr, extensions, dev_directory):
        yield
