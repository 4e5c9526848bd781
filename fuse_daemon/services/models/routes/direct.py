"""A connection straight to a model's server: h11 on a socket.

httpcore does the same, but its import would cost each first task 25 ms, and its layers each call.
"""

import select
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from urllib.parse import urlsplit

import anyio
import h11
from anyio.abc import ByteStream, SocketAttribute
from anyio.streams.tls import TLSStream

from fuse_daemon.services.models.routes.http import (
    CONNECT_SECONDS,
    KEEP_SECONDS,
    ConnectionBroken,
    HttpResponse,
    Unreachable,
)
from fuse_daemon.services.network import Upstream

_MAX_HEAD_BYTES = 100 << 10
_BROKEN = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream)


class DirectConnection:
    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._stream: ByteStream | None = None
        self._http = h11.Connection(h11.CLIENT)
        self._used_at = 0.0

    async def send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes
    ) -> HttpResponse:
        if self._stream and (_is_readable(self._stream) or self._has_expired()):
            await self.aclose()
        if not self._stream:
            self._stream = await self._connect()
            self._http = h11.Connection(h11.CLIENT, _MAX_HEAD_BYTES)
        try:
            head = h11.Request(method=method, target=target, headers=list(headers.items()))
            parts = (head, h11.Data(body), h11.EndOfMessage())
            request = b"".join(self._http.send(part) or b"" for part in parts)
        except h11.LocalProtocolError as error:
            raise ConnectionBroken(error) from None
        # A server may refuse a request, and hang up, before it has read all of it.
        with suppress(*_BROKEN):
            await self._stream.send(request)
        while not isinstance(event := await self._next_event(), h11.Response):
            if not isinstance(event, h11.InformationalResponse):
                raise ConnectionBroken("Server disconnected without sending a response.")
        return HttpResponse(event.status_code, list(event.headers), self._body())

    async def finish(self) -> None:
        is_whole = self._http.our_state is self._http.their_state is h11.DONE
        # Bytes beyond this response must not be read as the next one.
        if is_whole and not self._http.trailing_data[0]:
            self._http.start_next_cycle()
            self._used_at = time.monotonic()
        else:
            await self.aclose()

    async def aclose(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            await stream.aclose()

    def _has_expired(self) -> bool:
        return time.monotonic() > self._used_at + KEEP_SECONDS

    async def _connect(self) -> ByteStream:
        url = urlsplit(self._upstream.origin)
        host, trust = url.hostname or "", None
        if url.scheme != "http":
            trust = await self._upstream.trust()
        try:
            with anyio.fail_after(CONNECT_SECONDS):
                stream = await anyio.connect_tcp(host, url.port or (443 if trust else 80))
            if trust is None:
                return stream
            trust.set_alpn_protocols(["http/1.1"])
            try:
                with anyio.fail_after(CONNECT_SECONDS):
                    # HTTP marks the end of a response itself, so no closing handshake is needed.
                    return await TLSStream.wrap(
                        stream, hostname=host, ssl_context=trust, standard_compatible=False
                    )
            except BaseException:
                await anyio.aclose_forcefully(stream)
                raise
        except _BROKEN as error:
            raise Unreachable(error, timed_out=isinstance(error, TimeoutError)) from None

    async def _body(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self._next_event(), h11.Data):
            yield bytes(event.data)

    async def _next_event(self) -> object:
        assert self._stream
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                try:
                    data = await self._stream.receive()
                except anyio.EndOfStream:
                    if self._http.their_state is h11.SEND_RESPONSE:
                        return h11.ConnectionClosed()
                    data = b""
                self._http.receive_data(data)
        except (h11.RemoteProtocolError, *_BROKEN) as error:
            raise ConnectionBroken(error) from None
        return event


def _is_readable(stream: ByteStream) -> bool:
    """On an idle connection, that means that the server has closed it."""
    descriptor, waiting = stream.extra(SocketAttribute.raw_socket).fileno(), select.poll()
    if descriptor < 0:
        return True
    waiting.register(descriptor, select.POLLIN)
    return bool(waiting.poll(0))
