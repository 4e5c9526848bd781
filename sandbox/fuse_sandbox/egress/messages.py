"""HTTP/1.1 over a byte stream. h11 parses every message, and writes each one anew."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus

import anyio
import h11
from anyio.abc import ByteStream

from fuse_sandbox.egress.guard import ConnectionGuard, Target
from fuse_sandbox.egress.relay import BROKEN, CHUNK

MAX_HEAD = 64 << 10
# Most waits are shorter, and so save the task that watches the client.
_WATCH_AFTER_SECONDS = 0.1
Headers = list[tuple[bytes, bytes]]
_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization"),
    *(b"te", b"trailer", b"upgrade", b"expect"),
}


class ProxyRefusal(Exception):
    """The proxy answers a request itself, with this status and text."""

    def __init__(self, text: str, status: HTTPStatus = HTTPStatus.FORBIDDEN) -> None:
        super().__init__(text)
        self.status = status


FAILURES = (ProxyRefusal, h11.ProtocolError, *BROKEN)


class HttpStream:
    """One side of a connection. Its methods raise h11.ProtocolError for a malformed message."""

    def __init__(self, stream: ByteStream, *, serving: bool, received: bytes = b"") -> None:
        self.stream = stream
        self.parser = h11.Connection(h11.SERVER if serving else h11.CLIENT, MAX_HEAD)
        if received:
            self.parser.receive_data(received)

    @property
    def is_reusable(self) -> bool:
        return self.parser.our_state is self.parser.their_state is h11.DONE

    async def receive(self) -> object:
        while (event := self.parser.next_event()) is h11.NEED_DATA:
            await self._fill()
        return event

    async def receive_request(self) -> h11.Request:
        request = await self.receive()
        if not isinstance(request, h11.Request):
            raise anyio.EndOfStream
        # Servers disagree on which of the two counts, and so on where the next request starts.
        if header(request, b"content-length") and header(request, b"transfer-encoding"):
            raise h11.RemoteProtocolError("both Content-Length and Transfer-Encoding")
        return request

    async def receive_response(self) -> h11.Response:
        while isinstance(response := await self.receive(), h11.InformationalResponse):
            pass
        if not isinstance(response, h11.Response):
            raise anyio.EndOfStream
        return response

    async def body(self) -> AsyncIterator[bytes]:
        """Trailers are dropped."""
        if self.parser.they_are_waiting_for_100_continue:
            await self.send(h11.InformationalResponse(status_code=100, headers=[]))
        while isinstance(event := await self.receive(), h11.Data):
            yield event.data

    async def send(self, event: h11.Event) -> None:
        pieces = self.parser.send_with_data_passthrough(event) or []
        # Joining would copy even a single piece.
        if data := pieces[0] if len(pieces) == 1 else b"".join(pieces):
            await self.stream.send(data)

    async def send_message(
        self, head: h11.Request | h11.Response, body: AsyncIterable[bytes]
    ) -> None:
        await self.send(head)
        async for chunk in body:
            await self.send(h11.Data(chunk))
        await self.send(h11.EndOfMessage())

    async def send_request(self, request: h11.Request, body: AsyncIterable[bytes]) -> None:
        # A server may answer and hang up before it has read the whole body.
        with suppress(anyio.BrokenResourceError):
            await self.send_message(request, body)

    async def refuse(self, refusal: ProxyRefusal) -> None:
        """Does nothing if a response has begun. The connection cannot be used afterwards."""
        if self.parser.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            return
        text = f"{refusal}\n".encode(errors="replace")
        headers = [
            ("Content-Type", "text/plain; charset=utf-8"),
            ("Content-Length", str(len(text))),
            ("Connection", "close"),
        ]
        status = refusal.status
        await self.send(h11.Response(status_code=status, reason=status.phrase, headers=headers))
        # The answer to HEAD has no body.
        with suppress(h11.LocalProtocolError):
            await self.send(h11.Data(text))
        # Closing with unread data resets the connection, and the client would lose the answer.
        if self.parser.their_state in (h11.SEND_BODY, h11.ERROR):
            with anyio.move_on_after(1), suppress(*BROKEN):
                while True:
                    await self.stream.receive(CHUNK)

    @asynccontextmanager
    async def while_connected(self, grace_seconds: float) -> AsyncIterator[None]:
        """Leaves the block with a ProxyRefusal, this long after the client has stopped sending."""
        is_watching = False

        async def watch() -> None:
            with suppress(*BROKEN):
                while not self.parser.trailing_data[1]:
                    if len(self.parser.trailing_data[0]) > MAX_HEAD:
                        return
                    await self._fill()
            waiting.cancel_scope.deadline = anyio.current_time() + grace_seconds

        def start_watching() -> None:
            nonlocal is_watching
            is_watching = True
            waiting.start_soon(watch)

        outcome: Exception | None = ProxyRefusal("the command gave up waiting.")
        async with anyio.create_task_group() as waiting:
            timer = asyncio.get_running_loop().call_later(_WATCH_AFTER_SECONDS, start_watching)
            try:
                yield
                outcome = None
            except Exception as error:
                # Raised below, where no task group wraps it.
                outcome = error
            finally:
                timer.cancel()
            if is_watching:
                waiting.cancel_scope.cancel()
        if outcome:
            raise outcome

    async def _fill(self) -> None:
        try:
            self.parser.receive_data(await self.stream.receive(CHUNK))
        except anyio.EndOfStream:
            self.parser.receive_data(b"")


def header(message: h11.Request | h11.Response, name: bytes) -> bytes:
    return b", ".join(value for key, value in message.headers if key == name)


def end_to_end(message: h11.Request | h11.Response, without: Iterable[bytes] = ()) -> Headers:
    """The headers that a proxy passes on."""
    dropped = _HOP_BY_HOP.union(without)
    if header(message, b"transfer-encoding"):
        dropped.add(b"content-length")
    return [pair for pair in message.headers.raw_items() if pair[0].lower() not in dropped]


def relayed(response: h11.Response, headers: Headers, *, close: bool) -> h11.Response:
    headers = [*headers, (b"Connection", b"close")] if close else headers
    return h11.Response(status_code=response.status_code, reason=response.reason, headers=headers)


async def report(guard: ConnectionGuard, target: Target, error: Exception) -> ProxyRefusal:
    """Tells the guard that a connection was not made, and returns the client's answer."""
    if isinstance(error, ProxyRefusal):
        refusal = ProxyRefusal(f"The sandbox blocked {target}: {error}", error.status)
    else:
        cause = getattr(error, "strerror", "") or "no connection could be made"
        refusal = ProxyRefusal(f"{target} cannot be reached: {cause}.", HTTPStatus.BAD_GATEWAY)
    guard.explain(str(refusal))
    await guard.failed(target, blocked=isinstance(error, ProxyRefusal))
    return refusal
