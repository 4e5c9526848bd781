"""An HTTP proxy that asks before each connection, and dials only an address that it checked."""

import socket
from base64 import b64encode
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from urllib.parse import SplitResult, unquote, urlsplit

import anyio
from anyio.abc import ByteReceiveStream, ByteStream, SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from fuse_sandbox.addresses import is_public
from fuse_sandbox.egress.relay import BROKEN, relay
from fuse_sandbox.egress.request import ProxyRequest, parse
from fuse_sandbox.spec import Network

_MAX_HEAD = 64 << 10
_SECONDS = 30


class _Refused(Exception):
    pass


async def serve(network: Network, client: SocketStream) -> None:
    reader = BufferedByteReceiveStream(client)
    try:
        with anyio.fail_after(_SECONDS):
            request = parse(await reader.receive_until(b"\r\n\r\n", _MAX_HEAD))
    except (ValueError, anyio.DelimiterNotFound, anyio.IncompleteRead):
        await client.send(
            _response("400 Bad Request", "Send CONNECT host:port, or an http:// URL.")
        )
        return
    early = bytearray()
    try:
        server, opening = await _connect(network, request, partial(_watch, reader, early))
    except (_Refused, OSError) as error:
        if isinstance(error, _Refused):
            status, text = "403 Forbidden", f"The sandbox blocked {request.authority}: {error}"
        else:
            cause = error.strerror or "no connection could be made"
            status, text = "502 Bad Gateway", f"{request.authority} cannot be reached: {cause}."
        if network.on_block:
            network.on_block(text)
        await client.send(_response(status, text))
        return
    async with server:
        if not opening:
            await client.send(b"HTTP/1.1 200 Connection established\r\n\r\n")
        if first := opening + early + reader.buffer:
            await server.send(first)
        await relay(client, server)


async def _watch(reader: ByteReceiveStream, early: bytearray, asking: anyio.CancelScope) -> None:
    """Withdraws the question soon after the client has given up."""
    try:
        while len(early) < _MAX_HEAD:
            early += await reader.receive()
    except BROKEN:
        asking.deadline = anyio.current_time() + 1


async def _connect(
    network: Network,
    request: ProxyRequest,
    watch: Callable[[anyio.CancelScope], Coroutine[None, None, None]],
) -> tuple[ByteStream, bytes]:
    """The connection, and what to send first."""
    named = request.host in network.private or request.authority in network.private
    if not named:
        with suppress(ValueError):
            _require_public([request.host], request)
    # A lookup alone would carry data out, so the question comes first.
    refusal = "the command gave up before anyone had allowed it."
    async with anyio.create_task_group() as asking:
        asking.start_soon(watch, asking.cancel_scope)
        refusal = await network.decide(request.host, request.port)
        asking.cancel_scope.cancel()
    if refusal:
        raise _Refused(refusal)
    upstream = _upstream(network, request)
    with anyio.fail_after(_SECONDS):
        try:
            found = await anyio.getaddrinfo(request.host, request.port, type=socket.SOCK_STREAM)
        except OSError:
            # Behind a proxy, often only the proxy can resolve public names.
            if not upstream:
                raise
            found = []
        addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        if not named:
            _require_public(addresses, request)
        if upstream:
            return await _through(upstream, request)
        opening = b"" if request.tunnel else request.head()
        for address in addresses[:-1]:
            with suppress(OSError), anyio.move_on_after(_SECONDS / 6):
                return await anyio.connect_tcp(address, request.port), opening
        return await anyio.connect_tcp(addresses[-1], request.port), opening


def _require_public(addresses: list[str], request: ProxyRequest) -> None:
    if not all(map(is_public, addresses)):
        raise _Refused(
            "it is a private, loopback or link-local address. "
            f"The user can add {request.authority} to `sandbox.network.allow`."
        )


def _upstream(network: Network, request: ProxyRequest) -> SplitResult | None:
    def variable(name: str) -> str:
        return network.upstream.get(name) or network.upstream.get(name.upper(), "")

    url = variable("https_proxy" if request.tunnel else "http_proxy") or variable("all_proxy")
    if not url:
        return None
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    if proxy_bypass_environment(request.authority, {"no": variable("no_proxy")}):
        return None
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    raise _Refused("the user's HTTPS_PROXY must be an http:// or https:// URL.")


async def _through(upstream: SplitResult, request: ProxyRequest) -> tuple[ByteStream, bytes]:
    host = upstream.hostname or ""
    server: ByteStream
    if upstream.scheme == "https":
        port = upstream.port or 443
        server = await anyio.connect_tcp(host, port, tls=True, tls_standard_compatible=False)
    else:
        server = await anyio.connect_tcp(host, upstream.port or 80)
    extra = []
    if upstream.username:
        login = f"{unquote(upstream.username)}:{unquote(upstream.password or '')}"
        extra.append(f"Proxy-Authorization: Basic {b64encode(login.encode()).decode()}")
    return server, request.head(*extra, to_proxy=True)


def _response(status: str, text: str) -> bytes:
    body = f"{text}\n".encode(errors="replace")
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\n"
    return f"{head}Connection: close\r\n\r\n".encode() + body
