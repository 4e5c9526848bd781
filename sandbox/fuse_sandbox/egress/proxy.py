"""The sandbox's HTTP proxy. A connection carries one tunnel or one request, so each is judged.

The credential broker takes over for its own hosts.
"""

import re
from contextlib import suppress
from http import HTTPStatus
from typing import TYPE_CHECKING

import anyio
import h11
from anyio.abc import ByteStream

from fuse_sandbox.egress import dial
from fuse_sandbox.egress.guard import ConnectionGuard, Target
from fuse_sandbox.egress.messages import (
    FAILURES,
    HttpStream,
    ProxyRefusal,
    end_to_end,
    relayed,
    report,
)
from fuse_sandbox.egress.network import Network
from fuse_sandbox.egress.relay import relay
from fuse_sandbox.egress.request import parse_authority, parse_url

if TYPE_CHECKING:
    from fuse_sandbox.egress.broker.session import BrokerSession

# Small clients leave out `Host` here, which h11 accepts from HTTP/1.0 only.
_CONNECT_VERSION = re.compile(rb"\A(CONNECT \S+ HTTP/1\.)1")
_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"


async def serve(network: Network, guard: ConnectionGuard, stream: ByteStream) -> None:
    try:
        with anyio.fail_after(dial.SECONDS):
            start = _CONNECT_VERSION.sub(rb"\g<1>0", await stream.receive())
            client = HttpStream(stream, serving=True, received=start)
            request = await client.receive_request()
        if request.method == b"CONNECT":
            target, path = parse_authority(request.target.decode()), ""
        else:
            target, path = parse_url(request.target.decode())
    except (ValueError, h11.ProtocolError) as error:
        text = f"Send CONNECT host:port, or an http:// URL ({error})."
        await client.refuse(ProxyRefusal(text, HTTPStatus.BAD_REQUEST))
        return
    if broker := _broker_session(network, guard, target):
        if path:
            await broker.serve_plain(client, request, path)
        else:
            await stream.send(_ESTABLISHED)
            await broker.serve_tunnel(stream, client.parser.trailing_data[0])
        return
    with guard.holding(target):
        try:
            # If the command gives up, an open ask is withdrawn.
            async with client.while_connected(1):
                route = await dial.admit(network, guard, target, tunnel=not path)
            server = await (route.open() if path else route.open_tunnel())
        except FAILURES as error:
            await client.refuse(await report(guard, target, error))
            return
        async with server:
            with suppress(*FAILURES):
                if path:
                    await _forward(client, request, path, route, HttpStream(server, serving=False))
                else:
                    await _tunnel(client, server)


async def serve_host_port(
    network: Network, port: int, guard: ConnectionGuard, client: ByteStream
) -> None:
    """A connection to a port of the host's localhost that is open inside."""
    for name in ("localhost", "127.0.0.1"):
        if broker := _broker_session(network, guard, Target(name, port)):
            await broker.serve_tunnel(client, b"")
            return
    target = Target("localhost", port, forwarded=True)
    with guard.holding(target):
        try:
            if refusal := await guard.decide(target, ()):
                raise ProxyRefusal(refusal)
            server = await anyio.connect_tcp("localhost", port)
        except FAILURES as error:
            await report(guard, target, error)
            return
        async with server:
            await relay(client, server)


def _broker_session(
    network: Network, guard: ConnectionGuard, target: Target
) -> "BrokerSession | None":
    if not (host := network.brokered(target)):
        return None
    from fuse_sandbox.egress.broker.session import BrokerSession

    return BrokerSession(network, guard, target, host)


async def _tunnel(client: HttpStream, server: ByteStream) -> None:
    await client.stream.send(_ESTABLISHED)
    if early := client.parser.trailing_data[0]:
        await server.send(early)
    await relay(client.stream, server)


async def _forward(
    client: HttpStream, request: h11.Request, path: str, route: dial.DialRoute, server: HttpStream
) -> None:
    host, close = str(route.target).removesuffix(":80"), (b"Connection", b"close")
    headers = [(b"Host", host.encode()), *end_to_end(request, [b"host"]), close]
    onward = h11.Request(
        method=request.method,
        target=f"http://{host}{path}" if route.upstream else path,
        headers=[*headers, *route.upstream_login()],
    )
    await server.send_request(onward, client.body())
    async with client.while_connected(dial.SECONDS):
        response = await server.receive_response()
        await client.send_message(
            relayed(response, end_to_end(response), close=True), server.body()
        )
