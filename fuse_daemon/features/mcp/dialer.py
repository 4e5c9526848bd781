"""HTTP connections that take their proxy and certificates from the loop's environment."""

from collections.abc import Mapping

import anyio
import httpx2

from fuse_daemon.services.network import Upstream


class Dialer(httpx2.AsyncBaseTransport):
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._transports: dict[tuple[str, bytes], httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        origin = (request.url.scheme, request.url.netloc)
        if origin not in self._transports:
            destination = Upstream.of(str(request.url), self._environment)
            self._transports.setdefault(origin, await destination.transport())
        return await self._transports[origin].handle_async_request(request)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            while self._transports:
                await self._transports.popitem()[1].aclose()
