"""The proxy and the certificates for the daemon's HTTP requests: models, the web and MCP.

Both come from the environment of the client that started the loop, never from the daemon's own.
"""

import ssl
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Self
from urllib.parse import unquote, urlsplit

import anyio
from msgspec import Struct

from fuse_daemon.core.errors import BadRequest
from fuse_proto.hosts import is_loopback

if TYPE_CHECKING:
    import httpcore2
    import httpx2

_BAD_PROXY = (
    "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used. Write it as "
    "http://host:port, or add the server's host to NO_PROXY."
)


class NetworkSettingError(BadRequest):
    """The environment names a proxy or certificates that cannot be used."""


class Upstream(Struct, frozen=True):
    """A server and the way to it. Two requests may share a connection if these are equal."""

    origin: str
    proxy: str = ""
    ca_file: str = ""
    ca_folder: str = ""

    __repr__ = object.__repr__  # The proxy's URL may hold a password.

    @classmethod
    def of(cls, url: str, environment: Mapping[str, str]) -> Self:
        def setting(name: str) -> str:
            return environment.get(name) or environment.get(name.upper(), "")

        parts = urlsplit(url)
        address = parts.netloc.rpartition("@")[2]
        proxy = setting(f"{parts.scheme}_proxy") or setting("all_proxy")
        if proxy and (
            is_loopback(parts.hostname or "") or _is_exempt(address, setting("no_proxy"))
        ):
            proxy = ""
        return cls(
            f"{parts.scheme}://{address}",
            f"http://{proxy}" if proxy and "://" not in proxy else proxy,
            environment.get("SSL_CERT_FILE", ""),
            environment.get("SSL_CERT_DIR", ""),
        )

    async def pool(self, keep_seconds: float) -> "httpcore2.AsyncConnectionPool":
        """For model calls through a proxy. httpx2 is slower to import."""
        import httpcore2

        trust = await self.trust()
        return httpcore2.AsyncConnectionPool(
            trust, self._proxy(trust), keepalive_expiry=keep_seconds
        )

    async def transport(self) -> "httpx2.AsyncHTTPTransport":
        import httpx2

        trust, through = await self.trust(), None
        if proxy := self._proxy(trust):
            try:
                through = httpx2.Proxy(self.proxy, ssl_context=proxy.ssl_context)
            except (ValueError, httpx2.InvalidURL):
                raise NetworkSettingError(_BAD_PROXY) from None
        return httpx2.AsyncHTTPTransport(verify=trust, proxy=through)

    def load_trust_ahead(self) -> None:
        """Loads the certificates in a thread, which needs Python's lock for little of that time."""

        def load() -> None:
            with suppress(OSError):  # `trust` says what is wrong
                _certificates(self.ca_file, self.ca_folder)

        if self._uses_tls():
            threading.Thread(target=load).start()

    def _uses_tls(self) -> bool:
        return any(url.lower().startswith("https:") for url in (self.origin, self.proxy))

    async def trust(self) -> ssl.SSLContext:
        # Loading certificates is slow, and plain HTTP needs none.
        if not self._uses_tls():
            return _trust_nobody()
        try:
            return await anyio.to_thread.run_sync(_certificates, self.ca_file, self.ca_folder)
        except OSError as error:
            raise NetworkSettingError(
                f"SSL_CERT_FILE holds no usable certificates ({error.strerror}). "
                "Point it at a PEM file, or unset it."
            ) from None

    def _proxy(self, trust: ssl.SSLContext) -> "httpcore2.Proxy | None":
        import httpcore2

        if not self.proxy:
            return None
        try:
            url = urlsplit(self.proxy)
            if not url.hostname or not _speaks(url.scheme) or not self.proxy.isprintable():
                raise ValueError
            login = unquote(url.username or "").encode(), unquote(url.password or "").encode()
            host = url.hostname.encode("idna")
            return httpcore2.Proxy(
                httpcore2.URL(scheme=url.scheme, host=host, port=url.port, target="/"),
                auth=login if any(login) else None,
                ssl_context=trust if url.scheme == "https" else None,
            )
        except ValueError:
            # The error's own text may hold the proxy's password.
            raise NetworkSettingError(_BAD_PROXY) from None


def _is_exempt(address: str, no_proxy: str) -> bool:
    # Slow to import.
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    return bool(proxy_bypass_environment(address, {"no": no_proxy}))


def _speaks(scheme: str) -> bool:
    return scheme in ("http", "https") or (
        scheme in ("socks5", "socks5h") and find_spec("socksio") is not None
    )


@cache
def _trust_nobody() -> ssl.SSLContext:
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@lru_cache(maxsize=8)
def _certificates(file: str, folder: str) -> ssl.SSLContext:
    if file or folder:
        return ssl.create_default_context(cafile=file or None, capath=folder or None)
    import certifi

    # Not `load_default_certs`, which would read the daemon's own environment.
    system_folder = ssl.get_default_verify_paths().openssl_capath
    return ssl.create_default_context(cafile=certifi.where(), capath=system_folder)
