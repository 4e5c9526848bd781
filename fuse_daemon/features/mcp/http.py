"""The two HTTP transports. Credentials join a request at the last moment, for one origin only."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
import msgspec
from mcp.client.oauth import Challenge, OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from fuse_daemon.core.config.sections.mcp import McpServer
from fuse_daemon.features.mcp.credentials import Credentials
from fuse_daemon.features.mcp.dialer import Dialer
from fuse_daemon.features.mcp.encoding import mark_invalid
from fuse_daemon.features.mcp.link import (
    CURRENT_REQUEST,
    MAX_MESSAGE,
    TOO_LARGE,
    ServerLink,
    TransportStreams,
)
from fuse_daemon.features.mcp.owner import Owner
from fuse_daemon.services.pacing import PacedStream

# A call has its own deadline, and a stream may be silent for long.
_TIMEOUT = httpx2.Timeout(None, connect=10)
# What a message counts as if the server prompted it: by a ping, or by ending its stream.
_PROMPTED = b"\n" * 100
_MAYBE_NEWER = (
    "`transport: http` and `sse` mean the old SSE transport; most servers need `streamable-http`."
)


class _Envelope(msgspec.Struct):
    method: str
    id: int | str


def _is_request(body: bytes) -> bool:
    """Whether a JSON-RPC message is a request, and not a reply or a notification."""
    try:
        return bool(msgspec.json.decode(body, type=_Envelope).method)
    except msgspec.DecodeError:
        return False


class Rejected(OAuthError):
    """An error status on the SSE transport. Any other class of error would end its session."""


@asynccontextmanager
async def open_http(
    entry: McpServer,
    owner: Owner,
    credentials: Credentials,
    auth: httpx2.Auth | None,
    link: ServerLink,
) -> AsyncIterator[TransportStreams]:
    client = httpx2.AsyncClient(
        transport=_Wire(entry, owner, credentials, link),
        auth=auth,
        timeout=_TIMEOUT,
        trust_env=False,
        # A compressed reply could unpack to any size.
        headers={"Accept-Encoding": "identity"},
    )
    if entry.transport == "streamable-http":
        async with (
            client,
            streamable_http_client(
                entry.url,
                http_client=client,
                max_sse_event_size=MAX_MESSAGE,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams
    else:
        async with sse_client(
            entry.url,
            httpx_client_factory=lambda headers=None, timeout=None, auth=None: client,
            max_sse_event_size=MAX_MESSAGE,
        ) as streams:
            link.clue = ""
            yield streams


class _Wire(Dialer):
    def __init__(
        self, entry: McpServer, owner: Owner, credentials: Credentials, link: ServerLink
    ) -> None:
        super().__init__(owner.environment)
        self._url = httpx2.URL(entry.url)
        self._sse = entry.transport != "streamable-http"
        self._oauth = entry.auth.type == "oauth2"
        self._credentials, self._link = credentials, link

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if (request.url.scheme, request.url.netloc) != (self._url.scheme, self._url.netloc):
            self._link.end("It redirected to another origin. If you trust that, make it its `url`.")
            raise httpx2.ConnectError(self._link.reason)
        posting, exchange = request.method == "POST", CURRENT_REQUEST.get()
        if posting and _is_request(request.content):
            self._link.renew_allowance()
            if exchange:
                exchange.status = 0
        elif not self._link.admit(_PROMPTED):
            raise httpx2.ConnectError(self._link.reason)
        request.headers.update((exchange.headers if exchange else {}) | self._credentials.headers())
        try:
            response = await super().handle_async_request(request)
        except httpx2.TransportError:
            if self._sse and posting:
                self._link.end("The connection to it broke.")
            raise
        streaming = response.headers.get("content-type", "").lower().startswith("text/event-stream")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        lifeline = self._sse and streaming and not posting
        response.stream = _Body(response.stream, self._link, streaming, lifeline)
        if response.headers.get("content-encoding", "identity").lower() != "identity":
            await response.aclose()
            self._link.end("It compressed a reply, though fuse asked it not to.")
            raise httpx2.DecodingError(self._link.reason)
        if not posting and not self._sse:
            return response
        # Until it names its endpoint: a newer server refuses this request, or stays silent.
        if not posting and response.status_code in (200, 400, 405, 406):
            self._link.clue = _MAYBE_NEWER
        if exchange:
            exchange.status = response.status_code
        if response.is_error:
            await response.aread()
            if exchange:
                exchange.complaint = response.text
            challenged = self._oauth and Challenge.from_response(response, str(self._url))
            if self._sse and not challenged:
                raise Rejected
        return response


class _Body(httpx2.AsyncByteStream):
    """A reply of bounded size, or an event stream of bounded rate."""

    def __init__(
        self, stream: httpx2.AsyncByteStream, link: ServerLink, streaming: bool, lifeline: bool
    ) -> None:
        self._stream, self._link = stream, link
        self._streaming, self._lifeline = streaming, lifeline

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """In whole lines, as a chunk may end inside a character or an escape."""
        held = bytearray()
        async for chunk in self._chunks():
            held += chunk
            if end := max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1:
                whole = len(held) - len(chunk) + end
                yield mark_invalid(held[:whole])
                del held[:whole]
            elif len(held) > MAX_MESSAGE:
                self._link.end(TOO_LARGE)
                raise httpx2.ReadError(self._link.reason)
        yield mark_invalid(held)

    async def _chunks(self) -> AsyncIterator[bytes]:
        size = 0
        try:
            async for chunk in PacedStream(self._stream):
                size += len(chunk)
                if not self._streaming and size > MAX_MESSAGE:
                    self._link.end(TOO_LARGE)
                elif not self._streaming or self._link.admit(chunk):
                    yield chunk
                    continue
                raise httpx2.ReadError(self._link.reason)
        except httpx2.TransportError:
            self._ended()
            raise
        self._ended()

    def _ended(self) -> None:
        if self._lifeline:
            self._link.end("It closed its event stream.")

    async def aclose(self) -> None:
        await self._stream.aclose()
