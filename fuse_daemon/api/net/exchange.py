"""One HTTP request and its reply, over ASGI."""

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import anyio

from fuse_daemon.engine.network_extensions import HttpReply

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Any, Any, Any], Awaitable[None]]

_BODY_SECONDS = 30.0
_EXCESS_SECONDS = 1.0


def problem(status: int, code: str, message: str) -> HttpReply:
    """Builds an error reply in Connect's format. gRPC clients read its HTTP status."""
    return HttpReply(status, json.dumps({"code": code, "message": message}).encode())


class HttpExchange:
    """Reads the whole request, so that no data piles up, but keeps only a bounded part."""

    def __init__(self, scope: Message, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.query: bytes = scope["query_string"]
        self.headers = {
            name.decode("latin-1"): value.decode(errors="replace")
            for name, value in scope["headers"]
        }
        self.reply_headers: dict[str, str] = {}
        self._scope, self._receive, self._send = scope, receive, send
        self._body = bytearray()
        self._enough, self._whole, self._left = anyio.Event(), anyio.Event(), anyio.Event()

    async def listen(self, keep: int) -> None:
        """Reads the request body. Run it in a task beside the handler."""
        while (message := await self._receive())["type"] == "http.request":
            self._body += message["body"][: keep - len(self._body)]
            if not message["more_body"]:
                self._whole.set()
            if self._whole.is_set() or len(self._body) == keep:
                self._enough.set()
        self._left.set()
        self._enough.set()

    async def body(self) -> bytes | None:
        """The part that was kept, or None if the client left or stalled."""
        with anyio.move_on_after(_BODY_SECONDS):
            await self._enough.wait()
        if not self._enough.is_set() or self._left.is_set():
            return None
        if not self._whole.is_set():
            # A client that is still writing may never read the refusal.
            with anyio.move_on_after(_EXCESS_SECONDS):
                await self._whole.wait()
        return bytes(self._body)

    async def reply(self, reply: HttpReply) -> None:
        if reply.body:
            self.reply_headers["content-type"] = reply.content_type
        if reply.status != 204:
            self.reply_headers["content-length"] = str(len(reply.body))
        await self._start({"type": "http.response.start", "status": reply.status, "headers": []})
        await self._send({"type": "http.response.body", "body": reply.body})

    async def hand_to(self, app: App, body: bytes) -> None:
        unread = [{"type": "http.request", "body": body, "more_body": False}]

        async def receive() -> Message:
            if unread:
                return unread.pop()
            await self._left.wait()
            return {"type": "http.disconnect"}

        async def send(message: Message) -> None:
            await (self._start if message["type"] == "http.response.start" else self._send)(message)

        # Replies go uncompressed: events are small, and gzip would hold up the event loop.
        headers = {k: v for k, v in self.headers.items() if not k.endswith("accept-encoding")}
        await app(self._scope | {"headers": _encoded(headers)}, receive, send)

    async def _start(self, message: Message) -> None:
        if message["status"] == 401:
            self.reply_headers["www-authenticate"] = "Bearer"
        headers = [*message["headers"], *_encoded(self.reply_headers)]
        await self._send(message | {"headers": headers})


def _encoded(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in headers.items()]
