"""The broker's own connection to a host, which it keeps between requests."""

import select
import ssl
from collections.abc import AsyncIterable
from contextlib import suppress
from http import HTTPStatus

import anyio
import h11
from anyio.abc import SocketAttribute

from fuse_sandbox.egress import dial
from fuse_sandbox.egress.broker.tls import TlsStream
from fuse_sandbox.egress.brokered_host import BrokeredHost
from fuse_sandbox.egress.guard import BrokeredRequest, ConnectionGuard, Target
from fuse_sandbox.egress.messages import Headers, HttpStream, ProxyRefusal
from fuse_sandbox.egress.network import Network
from fuse_sandbox.egress.relay import BROKEN


class StaleConnection(OSError):
    """The host closed a kept connection. So does the broker, and the client retries as usual."""


class HostConnection:
    def __init__(
        self, network: Network, guard: ConnectionGuard, target: Target, host: BrokeredHost
    ) -> None:
        self._network, self._guard, self._target, self._host = network, guard, target, host
        self._open: tuple[HttpStream, dial.DialRoute] | None = None
        self._reused = False

    async def send(
        self, asked: BrokeredRequest, headers: Headers, body: AsyncIterable[bytes], *, secure: bool
    ) -> HttpStream:
        """Returns the stream on which the reply will come."""
        if self._open and _is_idle(self._open[0]):
            (server, route), self._reused = self._open, True
            server.parser.start_next_cycle()
        else:
            await self.close()
            (server, route), self._reused = await self._dial(secure), False
        url = asked.path
        # Many proxies refuse a tunnel for plain HTTP.
        if route.upstream and not secure:
            url, headers = f"http://{self._target}{url}", headers + route.upstream_login()
        await server.send_request(
            h11.Request(method=asked.method, target=url, headers=headers), body
        )
        return server

    async def receive_response(self) -> h11.Response:
        assert self._open
        try:
            return await self._open[0].receive_response()
        except (h11.RemoteProtocolError, *BROKEN):
            if self._reused:
                raise StaleConnection from None
            raise

    async def close(self) -> None:
        opened, self._open = self._open, None
        if opened:
            await anyio.aclose_forcefully(opened[0].stream)

    async def _dial(self, secure: bool) -> tuple[HttpStream, dial.DialRoute]:
        route = await dial.resolve(self._network, self._guard, self._target, tunnel=secure)
        if not secure:
            self._open = HttpStream(await route.open(), serving=False), route
            return self._open
        verifier = await self._host.verifier()
        stream = TlsStream(await route.open_tunnel(), verifier, self._target.host)
        self._open = HttpStream(stream, serving=False), route
        try:
            with anyio.fail_after(dial.SECONDS):
                await stream.handshake()
        except ssl.SSLCertVerificationError as error:
            raise ProxyRefusal(
                f"its certificate is not trusted ({error.verify_message}). For a private "
                "authority, the user can set SSL_CERT_FILE or SSL_CERT_DIR.",
                HTTPStatus.BAD_GATEWAY,
            ) from None
        return self._open


def _is_idle(server: HttpStream) -> bool:
    """Between requests, anything to read means that the host has hung up."""
    poll = select.poll()
    with suppress(ValueError, OSError):
        poll.register(server.stream.extra(SocketAttribute.raw_socket), select.POLLIN)
        return server.is_reusable and not poll.poll(0) and not server.parser.trailing_data[0]
    return False
