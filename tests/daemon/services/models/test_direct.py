"""The direct connection, against a server that sends the bytes that each test gives it."""

from contextlib import asynccontextmanager, suppress

import anyio
import pytest
from anyio.abc import SocketAttribute

from fuse_daemon.services.models.routes import direct
from fuse_daemon.services.models.routes.connections import Connections
from fuse_daemon.services.models.routes.http import ConnectionBroken
from fuse_daemon.services.network import Upstream

pytestmark = pytest.mark.anyio
WHOLE = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi"
CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n"


class Server:
    def __init__(self, reply, hangs_up):
        self.reply, self.hangs_up, self.connections = reply, hangs_up, 0
        self.hung_up, self.lender = anyio.Event(), Connections()

    async def serve(self, stream):
        self.connections += 1
        async with stream:
            with suppress(anyio.BrokenResourceError):
                async for _ in stream:
                    await stream.send(self.reply)
                    if self.hangs_up:
                        break
        self.hung_up.set()

    async def get(self, *, whole=True):
        async with self.lender.lend(self.upstream) as connection:
            response = await connection.send("GET", "/", {"host": "test"}, b"")
            if not whole:
                return await anext(response.body)
            return b"".join([piece async for piece in response.body])


@asynccontextmanager
async def serving(reply, *, hangs_up=False):
    server = Server(reply, hangs_up)
    listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
    server.upstream = Upstream(f"http://127.0.0.1:{listener.extra(SocketAttribute.local_port)}")
    async with listener, anyio.create_task_group() as tasks:
        tasks.start_soon(listener.serve, server.serve)
        yield server
        await server.lender.aclose()
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize(
    ("reply", "connections"),
    [
        (WHOLE, 1),
        (CHUNKED + b"0\r\n\r\n", 1),
        (b"HTTP/1.1 103 Early Hints\r\n\r\n" + WHOLE, 1),
        (WHOLE.replace(b"OK\r\n", b"OK\r\nconnection: close\r\n"), 2),
        (WHOLE + WHOLE.replace(b"hi", b"no"), 2),
    ],
)
async def test_a_connection_is_used_again_only_after_a_clean_end(reply, connections):
    async with serving(reply) as server:
        assert [await server.get(), await server.get()] == [b"hi", b"hi"]
    assert server.connections == connections


async def test_a_response_that_was_left_unfinished_ends_its_connection():
    async with serving(CHUNKED) as server:
        assert [await server.get(whole=False), await server.get(whole=False)] == [b"hi", b"hi"]
    assert server.connections == 2


@pytest.mark.parametrize("reply", [WHOLE, b"HTTP/1.0 200 OK\r\n\r\nhi"])
async def test_a_connection_that_the_server_closed_is_replaced(reply):
    async with serving(reply, hangs_up=True) as server:
        await server.get()
        await server.hung_up.wait()
        assert await server.get() == b"hi"


async def test_a_connection_that_lay_idle_for_long_is_replaced(monkeypatch):
    monkeypatch.setattr(direct, "KEEP_SECONDS", -1)
    async with serving(WHOLE) as server:
        assert [await server.get(), await server.get()] == [b"hi", b"hi"]
    assert server.connections == 2


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"", "without sending a response"),
        (b"SSH-2.0\r\n\r\n", "illegal status line"),
        (WHOLE[:-1], "without sending complete message body"),
        (CHUNKED, "incomplete chunked read"),
        (b"HTTP/1.1 200 OK\r\na: " + b"a" * (200 << 10), "too long"),
    ],
    ids=["nothing", "another protocol", "short", "no last chunk", "endless header"],
)
async def test_a_response_that_is_not_whole_is_a_broken_connection(reply, cause):
    async with serving(reply, hangs_up=True) as server:
        with pytest.raises(ConnectionBroken, match=cause):
            await server.get()
