"""Serves the connections that a monitor passes out. See `worker/held_sockets.py`."""

import socket
from contextlib import suppress
from functools import partial

import anyio
from anyio.abc import SocketStream

from fuse_sandbox.egress import proxy
from fuse_sandbox.egress.port_forwarder import (
    MAX_CONNECTIONS,
    GuardedHandler,
    PortForwarder,
    read_on_demand,
)
from fuse_sandbox.egress.relay import BROKEN
from fuse_sandbox.spec import PROXY_PORT


class ConnectionReceiver(PortForwarder):
    async def serve(self) -> None:
        slots = anyio.Semaphore(MAX_CONNECTIONS)
        async with self._tasks:
            self._network.on_ready(self)
            with suppress(OSError):
                while True:
                    await slots.acquire()
                    await anyio.wait_readable(self._channel)
                    port, passed, *_ = socket.recv_fds(self._channel, 2, 1, socket.MSG_CMSG_CLOEXEC)
                    if not passed:
                        break
                    client = socket.socket(fileno=passed[0])
                    self._tasks.start_soon(self._handle, int.from_bytes(port), client, slots)
            await anyio.sleep_forever()

    async def open_host_port(self, port: int) -> None:
        self._channel.send(port.to_bytes(2))

    async def publish(self, port: int) -> None:
        """A command's server is on the host's localhost already."""

    async def _handle(self, port: int, passed: socket.socket, slots: anyio.Semaphore) -> None:
        handler: GuardedHandler = partial(proxy.serve, self._network)
        if port != PROXY_PORT:
            handler = partial(proxy.serve_host_port, self._network, port)
        try:
            with passed, suppress(*BROKEN, ValueError):
                async with await SocketStream.from_socket(passed.detach()) as client:
                    await self._guarded(handler, read_on_demand(client))
        finally:
            slots.release()
