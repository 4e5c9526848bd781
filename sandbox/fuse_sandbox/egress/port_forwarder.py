"""Serves the sockets that a sandbox hands out: the proxy, host ports and published ports."""

import errno
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import anyio
from anyio.abc import SocketListener, SocketStream

from fuse_sandbox.egress import proxy
from fuse_sandbox.egress.relay import BROKEN, relay
from fuse_sandbox.spec import Network

MAX_CONNECTIONS = 128
Handler = Callable[[SocketStream], Awaitable[None]]


class PortForwarder:
    def __init__(self, door: socket.socket, network: Network) -> None:
        door.setblocking(False)
        self._door = door
        self._network = network
        self._asking = anyio.Lock()

    async def serve(self) -> None:
        handlers: list[Handler] = [partial(proxy.serve, self._network)]
        handlers += [partial(self._to_host, port) for port in self._network.host_ports]
        async with anyio.create_task_group() as tasks:
            with suppress(OSError, ValueError):
                for handler in handlers:
                    listener = await SocketListener.from_socket(await self._take())
                    tasks.start_soon(_accept, listener, handler)
                for port in self._network.publish_ports:
                    tasks.start_soon(self._publish, port)

    async def _take(self) -> socket.socket:
        await anyio.wait_readable(self._door)
        descriptors = socket.recv_fds(self._door, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]
        if not descriptors:
            raise OSError("the sandbox gave no socket")
        taken = socket.socket(fileno=descriptors[0])
        taken.setblocking(False)
        return taken

    async def _to_host(self, port: int, client: SocketStream) -> None:
        async with await anyio.connect_tcp("localhost", port) as server:
            await relay(client, server)

    async def _publish(self, port: int) -> None:
        try:
            listener = await SocketListener.from_socket(socket.create_server(("127.0.0.1", port)))
        except OSError as error:
            if self._network.on_block:
                self._network.on_block(
                    f"Port {port} is not published on the host: {os.strerror(error.errno or 0)}. "
                    "Free it, or change `sandbox.network.publish_ports`."
                )
        else:
            await _accept(listener, partial(self._to_sandbox, port))

    async def _to_sandbox(self, port: int, client: SocketStream) -> None:
        # A server that listens on "localhost" may have chosen either family.
        for family, address in ((b"4", "127.0.0.1"), (b"6", "::1")):
            async with self._asking:
                self._door.send(family)
                inside = await self._take()
            with inside:
                if inside.connect_ex((address, port)) not in (0, errno.EINPROGRESS):
                    continue
                await anyio.wait_writable(inside)
                if inside.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    continue
                async with await SocketStream.from_socket(inside.detach()) as server:
                    await relay(client, server)
                return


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
                tasks.start_soon(handle, await listener.accept())
            except BROKEN:
                slots.release()
                await anyio.sleep(0.1)
