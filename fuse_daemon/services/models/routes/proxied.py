"""A connection to a model's server through the user's proxy, which httpcore speaks to."""

from collections.abc import AsyncIterator, Mapping

import httpcore2

from fuse_daemon.services.models.routes.http import (
    CONNECT_SECONDS,
    KEEP_SECONDS,
    ConnectionBroken,
    HttpResponse,
    Unreachable,
)
from fuse_daemon.services.network import Upstream

_UNREACHABLE = (httpcore2.ConnectError, httpcore2.ConnectTimeout, httpcore2.ProxyError)
_BROKEN = (*_UNREACHABLE, httpcore2.NetworkError, httpcore2.ProtocolError, OSError)


class ProxiedConnection:
    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._pool: httpcore2.AsyncConnectionPool | None = None
        self._response: httpcore2.Response | None = None

    async def send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes
    ) -> HttpResponse:
        self._pool = self._pool or await self._upstream.pool(KEEP_SECONDS)
        request = httpcore2.Request(
            method,
            self._upstream.origin + target,
            headers=list(headers.items()),
            content=body,
            extensions={"timeout": {"connect": CONNECT_SECONDS}},
        )
        try:
            self._response = response = await self._pool.handle_async_request(request)
        except _UNREACHABLE as error:
            timed_out = isinstance(error, httpcore2.ConnectTimeout)
            by_proxy = isinstance(error, httpcore2.ProxyError)
            raise Unreachable(error, timed_out=timed_out, by_proxy=by_proxy) from None
        except _BROKEN as error:
            raise ConnectionBroken(error) from None
        return HttpResponse(response.status, response.headers, _body(response))

    async def finish(self) -> None:
        response, self._response = self._response, None
        if response:
            await response.aclose()

    async def aclose(self) -> None:
        await self.finish()
        if self._pool:
            await self._pool.aclose()


async def _body(response: httpcore2.Response) -> AsyncIterator[bytes]:
    try:
        async for data in response.aiter_stream():
            yield data
    except _BROKEN as error:
        raise ConnectionBroken(error) from None
