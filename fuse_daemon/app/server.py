"""A service with its telemetry and its network port: the per-user daemon and `loop-serve-net`."""

import gc
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fuse_daemon.api.net.jwks import jwks_route
from fuse_daemon.api.net.network import open_network
from fuse_daemon.api.service import Service
from fuse_daemon.app.service import open_service
from fuse_daemon.core.config.schema import Config
from fuse_daemon.engine.network_extensions import NetworkExtensions
from fuse_daemon.features.mcp.faults import mcp_warnings
from fuse_daemon.features.telemetry.open import open_telemetry


@asynccontextmanager
async def open_server(
    fuse_home: Path, config: Config, addr: str | None, dev_directory: Path | None = None
) -> AsyncIterator[Service]:
    """Drain the loops before leaving, so that remote observers get the last events."""
    for warning in mcp_warnings(config):
        logging.getLogger("fuse").warning("%s", warning)
    async with (
        open_telemetry(fuse_home, config, has_port=addr is not None) as telemetry,
        open_service(fuse_home, config, telemetry.hooks) as service,
    ):
        routes = [*telemetry.routes, jwks_route(fuse_home, config)]
        extensions = NetworkExtensions(routes, telemetry.around_unary)
        async with open_network(service, addr, extensions, dev_directory):
            # A full collection would else walk every library, and stall all loops for 50 ms.
            gc.freeze()
            gc.enable()  # the daemon that starts on demand had paused it
            yield service
