"""HTTP/1.1 and HTTP/2 from hypercorn. All use of its private API is here, so its version is pinned.

tests/e2e/test_net_transport.py tests the repairs.
"""

import asyncio
import logging
import socket
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, cast

import anyio
import h2.events
import h2.exceptions
import hypercorn.protocol
import hypercorn.protocol.h2
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.asyncio.tcp_server import TCPServer
from hypercorn.asyncio.worker_context import WorkerContext
from hypercorn.config import Config
from hypercorn.events import Updated
from hypercorn.protocol.events import Body, Event
from hypercorn.protocol.h2 import BufferCompleteError, H2Protocol, StreamBuffer
from hypercorn.typing import LifespanState
from priority.priority import DeadlockError, PriorityTree, TooManyStreamsError

from fuse_daemon.api.net.exchange import App
from fuse_daemon.core.config.sections.loop_server import Tls
from fuse_daemon.core.errors import FuseError

log = logging.getLogger("fuse")
MAX_CONNECTIONS = 8192
_STREAM_BUFFER = 32 << 10
_CLOSING_SECONDS = 2.0
_BURST_SECONDS = 0.005


class _Settings(Config):
    # By default the request after the thousandth ends the connection's live streams.
    keep_alive_max_requests = 1 << 30
    keep_alive_timeout = 75.0
    h2_max_concurrent_streams = 500
    ssl_handshake_timeout = 10.0
    include_server_header = False
    errorlog = log
    # A full queue would stall the connection's other streams. `Exchange.listen` keeps it short.
    max_app_queue_size = 0


class _BoundedBuffer(StreamBuffer):
    """Makes the writer wait for a stalled reader, which hypercorn's buffer does not."""

    # When a message last went past it, straight to the socket.
    bypassed_at = 0.0

    def may_be_bypassed(self) -> bool:
        """Messages that follow each other closely are cheaper to send together."""
        is_idle = not self.buffer and not self._complete
        return is_idle and time.monotonic() - self.bypassed_at > _BURST_SECONDS

    async def push(self, data: bytes) -> None:
        if self._complete:
            raise BufferCompleteError
        self.buffer.extend(data)
        await self._is_empty.clear()
        while len(self.buffer) >= _STREAM_BUFFER:
            await self._paused.clear()
            await self._paused.wait()


class _Turns:
    """Schedules HTTP/2 streams in turn. hypercorn's tree walks every idle one per frame."""

    def __init__(self) -> None:
        self._known: set[int] = set()
        self._ready: dict[int, None] = {}

    def insert_stream(self, stream_id: int) -> None:
        # Streams that a client opens and resets at once escape the limit on concurrent ones.
        if len(self._known) >= 2 * _Settings.h2_max_concurrent_streams:
            raise TooManyStreamsError("too many streams")
        self._known.add(stream_id)

    def remove_stream(self, stream_id: int) -> None:
        self._known.discard(stream_id)
        self.block(stream_id)

    def block(self, stream_id: int) -> None:
        self._ready.pop(stream_id, None)

    def unblock(self, stream_id: int) -> None:
        if stream_id in self._known:
            self._ready[stream_id] = None

    def __next__(self) -> int:
        if not self._ready:
            raise DeadlockError("no stream has data")
        stream_id = next(iter(self._ready))
        self._ready[stream_id] = self._ready.pop(stream_id)
        return stream_id


class _RepairedH2(H2Protocol):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.priority = cast(PriorityTree, _Turns())
        self._flushing = 0

    async def stream_send(self, event: Event) -> None:
        if not (isinstance(event, Body) and await self._send_at_once(event)):
            await super().stream_send(event)

    async def _send_at_once(self, body: Body) -> bool:
        """Spares a lone message the wait for the sending task, which queues behind all others."""
        buffer = self.stream_buffers.get(body.stream_id)
        # Behind another write, a cancelled handler would take its bytes with it.
        if self._flushing or not (isinstance(buffer, _BoundedBuffer) and buffer.may_be_bypassed()):
            return False
        try:
            window = self.connection.local_flow_control_window(body.stream_id)
            if len(body.data) > min(window, self.connection.max_outbound_frame_size):
                return False
            self.connection.send_data(body.stream_id, body.data)
        except h2.exceptions.ProtocolError:
            return False
        buffer.bypassed_at = time.monotonic()
        await self._flush()
        return True

    async def _flush(self) -> None:
        self._flushing += 1
        try:
            await super()._flush()
        finally:
            self._flushing -= 1

    async def _priority_updated(self, event: h2.events.PriorityUpdated) -> None:
        """Ignores stream priorities, which RFC 9113 deprecates."""

    async def initiate(self, *args: Any, **options: Any) -> None:
        await super().initiate(*args, **options)
        if not self.ssl and not self.streams:
            # Else a connection that never sends a request stays for ever.
            await self.send(Updated(idle=True))

    async def _handle_events(self, events: list[h2.events.Event]) -> None:
        for event in events:
            # Data that follows an early reply would end the whole connection with a KeyError.
            if isinstance(event, h2.events.DataReceived) and event.stream_id not in self.streams:
                self.connection.acknowledge_received_data(
                    event.flow_controlled_length, event.stream_id
                )
                await self._flush()
            else:
                await super()._handle_events([event])
        await self._flush()

    async def _close_stream(self, stream_id: int) -> None:
        # Else a writer that waits for room outlives its reader.
        if buffer := self.stream_buffers.get(stream_id):
            await buffer.close()
        await super()._close_stream(stream_id)


class _Connection(TCPServer):
    """Closes a socket as soon as its client has. hypercorn waits for the idle timer."""

    _ended = False

    async def _read_data(self) -> None:
        await super()._read_data()
        self._ended = True
        await self.idle_task.stop()

    async def _idle_timeout(self) -> None:
        if not self._ended:
            await super()._idle_timeout()


vars(hypercorn.protocol.h2)["StreamBuffer"] = _BoundedBuffer
vars(hypercorn.protocol)["H2Protocol"] = _RepairedH2


def tls_context(tls: Tls) -> ssl.SSLContext | None:
    settings = _Settings()
    # With no password, an encrypted key fails instead of prompting.
    settings.certfile, settings.keyfile, settings.keyfile_password = tls.cert, tls.key, ""
    try:
        return settings.create_ssl_context()
    except OSError as error:
        raise FuseError(
            f"Cannot load {tls.cert} and {tls.key}: {error.strerror}. "
            "Set loop_server.tls to a PEM certificate and its unencrypted key."
        ) from None


@asynccontextmanager
async def serve_http(
    app: App, listener: socket.socket, tls: ssl.SSLContext | None
) -> AsyncIterator[None]:
    """On leaving, replies get a moment to go out, and then the connections are cut."""
    settings, context, wrapped = _Settings(), WorkerContext(None), ASGIWrapper(app)
    connections: dict[asyncio.Task[None], asyncio.StreamWriter] = {}
    loop = asyncio.get_running_loop()

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await _Connection(wrapped, loop, settings, context, LifespanState(), reader, writer)
        except Exception as error:
            log.debug("dropped a connection that broke the protocol: %r", error)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(connections) >= MAX_CONNECTIONS:
            writer.transport.abort()
            return
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        task = loop.create_task(converse(reader, writer))
        connections[task] = writer
        task.add_done_callback(connections.pop)

    async def ended() -> None:
        if connections:
            await asyncio.wait(list(connections), timeout=_CLOSING_SECONDS)

    handshake = settings.ssl_handshake_timeout if tls else None
    server = await asyncio.start_server(
        accept, sock=listener, backlog=socket.SOMAXCONN, ssl=tls, ssl_handshake_timeout=handshake
    )
    try:
        yield
    finally:
        server.close()
        with anyio.CancelScope(shield=True):
            await context.terminated.set()
            await ended()
            # Not cancelled: a handler's last words would then wait for a stalled reader for ever.
            for writer in list(connections.values()):
                writer.transport.abort()
            await ended()
