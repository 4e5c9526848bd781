"""Reads the head of a request to the proxy."""

import re
from ipaddress import ip_address
from urllib.parse import urlsplit

from msgspec import Struct

_REQUEST_LINE = re.compile(r"([A-Z]+) ([!-~]+) (HTTP/1\.[01])")
_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
# Resolvers read 2130706433 and 0x7f.1 as addresses, which a person who is asked would not.
_NUMERIC = re.compile(r"(.*\.)?(\d+|0x[0-9a-f]*)")
_REPLACED = ("host", "connection", "keep-alive", "proxy-connection", "proxy-authorization")


class ProxyRequest(Struct, frozen=True):
    method: str
    host: str
    port: int
    path: str
    version: str
    headers: tuple[str, ...]

    @property
    def tunnel(self) -> bool:
        return self.method == "CONNECT"

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def head(self, *extra: str, to_proxy: bool = False) -> bytes:
        """One request for each connection, so that the next is judged too."""
        host = self.authority if self.tunnel else self.authority.removesuffix(":80")
        target = host if self.tunnel else f"http://{host}{self.path}" if to_proxy else self.path
        rest = () if self.tunnel else (*self.headers, "Connection: close")
        lines = (f"{self.method} {target} {self.version}", f"Host: {host}", *extra, *rest, "", "")
        return "\r\n".join(lines).encode("latin-1")


def parse(head: bytes) -> ProxyRequest:
    """Raises ValueError."""
    first, *headers = head.decode("latin-1").split("\r\n")
    line = _REQUEST_LINE.fullmatch(first)
    if not line or any("\n" in header or "\r" in header for header in headers):
        raise ValueError("not an HTTP request")
    method, target, version = line.groups()
    url = urlsplit(f"//{target}" if method == "CONNECT" else target)
    port = url.port or (80 if url.scheme == "http" else 0)
    if not port or (method != "CONNECT" and url.scheme != "http"):
        raise ValueError("use CONNECT host:port, or a full http:// URL")
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    kept = tuple(h for h in headers if h.partition(":")[0].strip().lower() not in _REPLACED)
    return ProxyRequest(method, _host(url.hostname or ""), port, path, version, kept)


def _host(text: str) -> str:
    name = text.lower().removesuffix(".")
    if len(name) <= 253 and _NAME.fullmatch(name) and not _NUMERIC.fullmatch(name):
        return name
    if "%" in name:
        raise ValueError("not a host name")
    return str(ip_address(name))
