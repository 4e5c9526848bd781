"""Publishes the public signing key on the network port."""

import json
from pathlib import Path

import anyio

from fuse_daemon.core.config.schema import Config
from fuse_daemon.engine.network_extensions import HttpReply, HttpRequest, HttpRoute


def jwks_route(fuse_home: Path, config: Config) -> HttpRoute:
    def document() -> bytes:
        from fuse_daemon.services.identity.keys import key_set

        return json.dumps(key_set(config.tool_identity, fuse_home)).encode()

    # Anyone may ask, so they share one thread.
    one_thread = anyio.CapacityLimiter(1)

    async def handle(request: HttpRequest) -> HttpReply:
        return HttpReply(200, await anyio.to_thread.run_sync(document, limiter=one_thread))

    return HttpRoute("/.well-known/jwks.json", handle, public=True)
