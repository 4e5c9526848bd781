"""The daemon's HTTP connections to gateways."""

import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import lru_cache
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import anyio
import httpx
from msgspec import Struct

from fuse_daemon.services.models.base import ModelError
from fuse_proto.hosts import is_loopback

_MAX_IDLE = 64
_KEEP_SECONDS = 60
_TRUST_NOBODY = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class Destination(Struct, frozen=True):
    """All that two calls must agree on to share a connection."""

    origin: str
    proxy: str = ""
    ca_file: str = ""
    ca_folder: str = ""

    @classmethod
    def of(cls, url: httpx.URL, environment: Mapping[str, str]) -> "Destination":
        def setting(name: str) -> str:
            return environment.get(name) or environment.get(name.upper(), "")

        proxy = setting(f"{url.scheme}_proxy") or setting("all_proxy")
        address = url.netloc.decode()
        if is_loopback(url.host) or proxy_bypass_environment(address, {"no": setting("no_proxy")}):
            proxy = ""
        return cls(
            f"{url.scheme}://{address}",
            f"http://{proxy}" if proxy and "://" not in proxy else proxy,
            environment.get("SSL_CERT_FILE", ""),
            environment.get("SSL_CERT_DIR", ""),
        )

    @property
    def has_secure_proxy(self) -> bool:
        return self.proxy.lower().startswith("https:")

    async def trust(self) -> ssl.SSLContext:
        """Raises OSError if the environment names no usable certificates."""
        # Loading certificates is slow, and plain HTTP needs none.
        if not self.has_secure_proxy and not self.origin.startswith("https:"):
            return _TRUST_NOBODY
        return await anyio.to_thread.run_sync(_certificates, self.ca_file, self.ca_folder)


@lru_cache(maxsize=8)
def _certificates(file: str, folder: str) -> ssl.SSLContext:
    if file or folder:
        return ssl.create_default_context(cafile=file or None, capath=folder or None)
    # Not `load_default_certs`, which would read the daemon's own environment.
    trust = httpx.create_ssl_context(trust_env=False)
    trust.load_verify_locations(capath=ssl.get_default_verify_paths().openssl_capath)
    return trust


class Connections:
    """Lends each call a transport of its own.

    httpx's pool scans all its connections for each one of them on every request, which stalls
    the event loop once a hundred loops share it.
    """

    def __init__(self) -> None:
        self._idle: list[tuple[Destination, httpx.AsyncHTTPTransport]] = []

    @asynccontextmanager
    async def lend(self, destination: Destination) -> AsyncIterator[httpx.AsyncHTTPTransport]:
        transport = self._take(destination) or await _create(destination)
        try:
            yield transport
        except BaseException:
            await _close(transport)
            raise
        self._idle.append((destination, transport))
        if len(self._idle) > _MAX_IDLE:
            await _close(self._idle.pop(0)[1])

    async def aclose(self) -> None:
        while self._idle:
            await _close(self._idle.pop()[1])

    def _take(self, destination: Destination) -> httpx.AsyncHTTPTransport | None:
        for position in reversed(range(len(self._idle))):
            if self._idle[position][0] == destination:
                return self._idle.pop(position)[1]
        return None


async def _create(destination: Destination) -> httpx.AsyncHTTPTransport:
    limits = httpx.Limits(keepalive_expiry=_KEEP_SECONDS)
    try:
        trust, proxy = await destination.trust(), None
        if destination.proxy:
            proxy_trust = trust if destination.has_secure_proxy else None
            proxy = httpx.Proxy(destination.proxy, ssl_context=proxy_trust)
        return httpx.AsyncHTTPTransport(verify=trust, proxy=proxy, limits=limits)
    except OSError as error:
        raise ModelError(
            f"SSL_CERT_FILE holds no usable certificates ({error.strerror}). "
            "Point it at a PEM file, or unset it."
        ) from None
    except (ValueError, ImportError, httpx.InvalidURL):
        raise ModelError(
            "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used. Write it as "
            "http://host:port, or add the gateway's host to NO_PROXY."
        ) from None


async def _close(transport: httpx.AsyncHTTPTransport) -> None:
    with anyio.CancelScope(shield=True):
        await transport.aclose()
