"""HTTP connections that take their proxy and certificates from the loop's environment."""

from collections.abc import Mapping

import anyio
import httpcore2  # noqa: F401  httpx2 would import it later, on the event loop.
import httpx
import httpx2

from fuse_daemon.core.errors import BadRequest
from fuse_daemon.services.models.routes.connections import Destination


class Dialer(httpx2.AsyncBaseTransport):
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._transports: dict[tuple[str, bytes], httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        origin = (request.url.scheme, request.url.netloc)
        if origin not in self._transports:
            destination = Destination.of(httpx.URL(str(request.url)), self._environment)
            self._transports.setdefault(origin, await _transport(destination))
        return await self._transports[origin].handle_async_request(request)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            while self._transports:
                await self._transports.popitem()[1].aclose()


async def _transport(destination: Destination) -> httpx2.AsyncHTTPTransport:
    try:
        trust, proxy = await destination.trust(), None
        if destination.proxy:
            proxy_trust = trust if destination.has_secure_proxy else None
            proxy = httpx2.Proxy(destination.proxy, ssl_context=proxy_trust)
        return httpx2.AsyncHTTPTransport(verify=trust, proxy=proxy)
    except OSError:
        raise BadRequest("SSL_CERT_FILE names no file of certificates. Fix or unset it.") from None
    except (ValueError, ImportError, httpx2.InvalidURL):
        raise BadRequest("Write HTTPS_PROXY and HTTP_PROXY as http://host:port.") from None
