"""Connects to a target, directly or through the user's own proxy.

It dials only the addresses that it has checked, so a second DNS answer cannot redirect it.
"""

import socket
from base64 import b64encode
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import SplitResult, unquote, urlsplit

import anyio
import h11
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteStream
from msgspec import Struct

from fuse_sandbox.addresses import is_public
from fuse_sandbox.egress.guard import ConnectionGuard, Target
from fuse_sandbox.egress.messages import Headers, HttpStream, ProxyRefusal
from fuse_sandbox.egress.network import Network

SECONDS = 30
_HOSTS_FILE = Path("/etc/hosts")


class DialRoute(Struct, frozen=True):
    target: Target
    addresses: tuple[str, ...]
    upstream: SplitResult | None

    __repr__ = object.__repr__  # It holds the upstream proxy's password.

    def upstream_login(self) -> Headers:
        if not self.upstream or not self.upstream.username:
            return []
        login = f"{unquote(self.upstream.username)}:{unquote(self.upstream.password or '')}"
        return [(b"Proxy-Authorization", b"Basic " + b64encode(login.encode()))]

    async def open(self) -> ByteStream:
        """A connection to the upstream proxy if there is one, or else to the target."""
        with anyio.fail_after(SECONDS):
            if proxy := self.upstream:
                host = proxy.hostname or ""
                if proxy.scheme == "http":
                    return await anyio.connect_tcp(host, proxy.port or 80)
                return await anyio.connect_tcp(
                    host, proxy.port or 443, tls=True, tls_standard_compatible=False
                )
            for address in self.addresses[:-1]:
                with suppress(OSError), anyio.move_on_after(SECONDS / 6):
                    return await anyio.connect_tcp(address, self.target.port)
            return await anyio.connect_tcp(self.addresses[-1], self.target.port)

    async def open_tunnel(self) -> ByteStream:
        """A connection whose bytes reach the target as they are."""
        stream = await self.open()
        if not self.upstream:
            return stream
        try:
            proxy, authority = HttpStream(stream, serving=False), str(self.target).encode()
            headers = [(b"Host", authority), *self.upstream_login()]
            with anyio.fail_after(SECONDS):
                await proxy.send(h11.Request(method="CONNECT", target=authority, headers=headers))
                await proxy.send(h11.EndOfMessage())
                status = (await proxy.receive_response()).status_code
            if status >= HTTPStatus.MULTIPLE_CHOICES:
                raise OSError(0, f"the user's own proxy answered {status}")
        except BaseException:
            await anyio.aclose_forcefully(stream)
            raise
        buffered = BufferedByteStream(stream)
        buffered.feed_data(proxy.parser.trailing_data[0])
        return buffered


async def admit(
    network: Network, guard: ConnectionGuard, target: Target, *, tunnel: bool
) -> DialRoute:
    """Asks the guard, and only then looks the host up: a lookup alone would carry data out."""
    known = () if _is_named(network, target) else _private(_local_addresses(target.host))
    if refusal := await guard.decide(target, known):
        raise ProxyRefusal(refusal)
    if known:
        return DialRoute(target, known, _upstream(network, target, tunnel))
    return await resolve(network, guard, target, tunnel=tunnel)


async def resolve(
    network: Network, guard: ConnectionGuard, target: Target, *, tunnel: bool
) -> DialRoute:
    """For a host that is allowed by its name. A private address needs a decision of its own."""
    upstream = _upstream(network, target, tunnel)
    try:
        with anyio.fail_after(SECONDS):
            found = await anyio.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
    except OSError:
        # Behind a proxy, often only the proxy can resolve public names.
        if not upstream:
            raise
        found = []
    addresses = tuple(dict.fromkeys(str(entry[4][0]) for entry in found))
    private = () if _is_named(network, target) else _private(addresses)
    if private and (refusal := await guard.decide(target, private)):
        raise ProxyRefusal(refusal)
    return DialRoute(target, addresses, upstream)


def _is_named(network: Network, target: Target) -> bool:
    return target.host in network.private or str(target) in network.private


def _private(addresses: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({address for address in addresses if not is_public(address)}))


def _local_addresses(host: str) -> list[str]:
    """What is known without DNS, so that the first ask can show it."""
    with suppress(ValueError):
        return [str(ip_address(host))]
    if host == "localhost":
        return ["127.0.0.1", "::1"]
    with suppress(OSError, ValueError):
        text = _HOSTS_FILE.read_text().lower()
        rows = (line.partition("#")[0].split() for line in text.splitlines() if host in line)
        return [str(ip_address(row[0])) for row in rows if host in row[1:]]
    return []


def _upstream(network: Network, target: Target, tunnel: bool) -> SplitResult | None:
    def variable(name: str) -> str:
        return network.upstream.get(name) or network.upstream.get(name.upper(), "")

    url = variable("https_proxy" if tunnel else "http_proxy") or variable("all_proxy")
    if not url:
        return None
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    if proxy_bypass_environment(str(target), {"no": variable("no_proxy")}):
        return None
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    raise ProxyRefusal("the user's HTTPS_PROXY must be an http:// or https:// URL.")
