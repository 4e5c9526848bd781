"""TLS over a byte stream.

anyio's TLSStream returns one 16 KiB record for each call. This one returns several,
which a large download needs to keep up with a plain tunnel.
"""

import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import anyio
from anyio.abc import ByteStream

from fuse_sandbox.egress.relay import BROKEN, CHUNK

_RECORD = 16 << 10
_SOCKET_READ = 256 << 10


class TlsStream(ByteStream):
    def __init__(
        self, transport: ByteStream, context: ssl.SSLContext, server_name: str = ""
    ) -> None:
        """With no `server_name`, this side is the server."""
        self._transport = transport
        self._unread, self._ended = memoryview(b""), False
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.session = context.wrap_bio(
            self._incoming, self._outgoing, not server_name, server_name or None
        )

    async def handshake(self, received: bytes = b"") -> None:
        self._incoming.write(received)
        while True:
            try:
                self.session.do_handshake()
            except ssl.SSLWantReadError:
                await self._flush()
                self._incoming.write(await self._transport.receive(CHUNK))
            else:
                await self._flush()
                return

    async def receive(self, max_bytes: int = CHUNK) -> bytes:
        records: list[bytes] = []
        while True:
            try:
                while not self._ended:
                    records.append(self.session.read(_RECORD))
                    self._ended = not records[-1]
            except ssl.SSLWantReadError:
                pass
            except ssl.SSLZeroReturnError:
                self._ended = True
            if data := b"".join(records):
                return data
            if self._ended:
                raise anyio.EndOfStream
            unread = self._unread or memoryview(await self._transport.receive(_SOCKET_READ))
            self._incoming.write(unread[:max_bytes])
            self._unread = unread[max_bytes:]

    async def send(self, item: bytes) -> None:
        self.session.write(item)
        await self._flush()

    async def send_eof(self) -> None:
        with suppress(ssl.SSLError):
            self.session.unwrap()
        await self._flush()

    async def aclose(self) -> None:
        try:
            with anyio.move_on_after(1), suppress(*BROKEN):
                await self.send_eof()
        finally:
            await self._transport.aclose()

    @property
    def extra_attributes(self) -> Mapping[Any, Callable[[], Any]]:
        return self._transport.extra_attributes

    async def _flush(self) -> None:
        if self._outgoing.pending:
            await self._transport.send(self._outgoing.read())
