"""Serves the ports that join a sandbox to the host: the proxy, host ports and published ports.

The sandbox has a network of its own. Its first process makes sockets there and passes them out
over a Unix socket, the channel. See `worker/socket_passing.py`.
"""

import errno
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import anyio
from anyio.abc import SocketAttribute, SocketListener, SocketStream

from fuse_sandbox.egress import proxy
from fuse_sandbox.egress.guard import ConnectionGuard
from fuse_sandbox.egress.network import Network
from fuse_sandbox.egress.relay import BROKEN, relay

MAX_CONNECTIONS = 128
_ANSWER_SECONDS = 30
Handler = Callable[[SocketStream], Awaitable[None]]
GuardedHandler = Callable[[ConnectionGuard, SocketStream], Awaitable[None]]


class PortForwarder:
    def __init__(self, channel: socket.socket, network: Network) -> None:
        channel.setblocking(False)
        self._channel = channel
        self._network = network
        self._asking = anyio.Lock()
        self._tasks = anyio.create_task_group()
        self._host_ports, self._published = set(network.host_ports), set[int]()

    async def serve(self) -> None:
        network = self._network
        handlers: list[GuardedHandler] = [partial(proxy.serve, network)]
        handlers += [partial(proxy.serve_host_port, network, port) for port in network.host_ports]
        async with self._tasks:
            with suppress(OSError, ValueError):
                for handler in handlers:
                    await self._listen(
                        await self._receive_socket(), partial(self._guarded, handler)
                    )
                for port in network.publish_ports:
                    await self._publish_or_explain(port)
                network.on_ready(self)
            await anyio.sleep_forever()

    async def open_host_port(self, port: int) -> None:
        """Makes this port of the host's localhost reachable inside. Raises OSError."""
        if port in self._published:
            raise OSError("it is published, and a port can be open one way only")
        if port not in self._host_ports:
            with await self._new_socket(b"4") as inside:
                inside.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                inside.bind(("127.0.0.1", port))
                inside.listen(MAX_CONNECTIONS)
                handler = partial(proxy.serve_host_port, self._network, port)
                await self._listen(inside, partial(self._guarded, handler))
            self._host_ports.add(port)

    async def publish(self, port: int) -> None:
        """Makes this port of the sandbox reachable on the host's localhost. Raises OSError."""
        if port in self._host_ports:
            raise OSError("it leads to the host, and a port can be open one way only")
        if port not in self._published:
            outside = socket.create_server(("127.0.0.1", port))
            await self._listen(outside, partial(self._to_sandbox, port))
            self._published.add(port)

    async def _listen(self, bound: socket.socket, handler: Handler) -> None:
        self._tasks.start_soon(_accept, await SocketListener.from_socket(bound.detach()), handler)

    async def _guarded(self, handler: GuardedHandler, client: SocketStream) -> None:
        client_port = client.extra(SocketAttribute.remote_port, 0)
        await handler(await self._network.guard_for(client_port), client)

    async def _receive_socket(self) -> socket.socket:
        await anyio.wait_readable(self._channel)
        descriptors = socket.recv_fds(self._channel, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]
        if not descriptors:
            raise OSError("the sandbox gave no socket")
        received = socket.socket(fileno=descriptors[0])
        received.setblocking(False)
        return received

    async def _new_socket(self, family: bytes) -> socket.socket:
        # If the answer were left unread, the next request would get it.
        with anyio.fail_after(_ANSWER_SECONDS, shield=True):
            async with self._asking:
                self._channel.send(family)
                return await self._receive_socket()

    async def _publish_or_explain(self, port: int) -> None:
        try:
            await self.publish(port)
        except OSError as error:
            (await self._network.guard_for(0)).explain(
                f"Port {port} is not published on the host: {os.strerror(error.errno or 0)}. "
                "Free it, or change `sandbox.network.publish_ports`."
            )

    async def _to_sandbox(self, port: int, client: SocketStream) -> None:
        # A server that listens on "localhost" may have chosen either family.
        for family, address in ((b"4", "127.0.0.1"), (b"6", "::1")):
            with await self._new_socket(family) as inside:
                if inside.connect_ex((address, port)) not in (0, errno.EINPROGRESS):
                    continue
                await anyio.wait_writable(inside)
                if inside.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    continue
                async with await SocketStream.from_socket(inside.detach()) as server:
                    await relay(client, read_on_demand(server))
                return


def read_on_demand(stream: SocketStream) -> SocketStream:
    """Leaves what the peer sends in the kernel until it is asked for, so that the peer must wait.

    anyio does so for a connection that it dials. Any other reads into memory without a bound,
    until a `receive` has to wait.
    """
    stream._transport.pause_reading()  # type: ignore[attr-defined]
    return stream


async def _accept(listener: SocketListener, handler: Handler) -> None:
    slots = anyio.Semaphore(MAX_CONNECTIONS)

    async def handle(client: SocketStream) -> None:
        try:
            with suppress(*BROKEN, ValueError):
                async with client:
                    await handler(client)
        finally:
            slots.release()

    async with listener, anyio.create_task_group() as tasks:
        while True:
            await slots.acquire()
            try:
                tasks.start_soon(handle, read_on_demand(await listener.accept()))
            except BROKEN:
                slots.release()
                await anyio.sleep(0.1)
