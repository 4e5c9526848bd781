"""JSON-RPC with the daemon on asyncio, so that keys and events never wait for a reply."""

import asyncio
import socket
from collections.abc import Callable

from fuse_client.daemon.connection import identity
from fuse_client.daemon.wire import Json, LineDecoder, encode_request, result_of
from fuse_client.errors import Disconnected


class DaemonLink:
    def __init__(self, link: socket.socket, notify: Callable[[str, Json], None]) -> None:
        link.setblocking(False)
        self._socket = link
        self._notify = notify
        self._requests = 0
        self._waiting: dict[int, asyncio.Future[Json | None]] = {}
        self._writing = asyncio.Lock()

    async def call(self, method: str, **params: object) -> Json:
        self._requests += 1
        number, loop = self._requests, asyncio.get_running_loop()
        line = encode_request(number, method, {"client": identity(), **params})
        answered = self._waiting[number] = loop.create_future()
        try:
            async with self._writing:
                await loop.sock_sendall(self._socket, line)
            reply = await answered
        except OSError:
            reply = None
        finally:
            del self._waiting[number]
        if reply is None:
            raise Disconnected
        return result_of(reply)

    async def serve(self) -> None:
        """Delivers replies and notifications, and returns when the daemon has gone."""
        decoder, loop = LineDecoder(), asyncio.get_running_loop()
        try:
            while data := await loop.sock_recv(self._socket, 1 << 16):
                for message in decoder.feed(data):
                    if "method" in message:
                        self._notify(message["method"], message["params"])
                    elif (reply := self._waiting.get(message["id"])) and not reply.done():
                        reply.set_result(message)
                await asyncio.sleep(0)  # a flood of events must not starve the keyboard
        except ConnectionError:
            pass
        finally:
            self._socket.close()
            for reply in self._waiting.values():
                if not reply.done():
                    reply.set_result(None)
