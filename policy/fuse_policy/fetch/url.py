"""Parses a URL once, so that the gate judges exactly what the tool then requests."""

import ipaddress
import re
from urllib.parse import quote, urlsplit

from msgspec import Struct

MAX_URL_LENGTH = 8192
_DEFAULT_PORTS = {"http": 80, "https": 443}
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
# Resolvers read `127.1`, `0x7f.0.0.1` and `2130706433` as addresses.
_ENDS_IN_NUMBER = re.compile(r"(?:^|\.)(?:[0-9]+|0x[0-9a-f]*)$")
_UNRESERVED_ESCAPE = re.compile(r"%(2[de]|3[0-9]|[46][1-9a-f]|[57][0-9a]|5f|7e)", re.I)
_STRAY_PERCENT = re.compile(r"%(?![0-9a-f]{2})", re.I)
_KEPT = "%/?:@!$&'()*+,;=[]"
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")


class Url(Struct, frozen=True):
    """Canonical and ASCII, with no user info or fragment."""

    scheme: str
    host: str
    port: int
    # The path and the query.
    target: str

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    def __str__(self) -> str:
        return self.origin + self.target


def parse_url(text: str) -> Url:
    """Raises ValueError with the cause."""
    text = text.strip()
    if len(text) > MAX_URL_LENGTH:
        raise ValueError(f"it is longer than {MAX_URL_LENGTH} characters")
    if re.search(r"[\x00-\x1f\x7f]", text):
        raise ValueError("it holds a control character")
    parts = urlsplit(text)
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
        raise ValueError("it must start with http:// or https:// and a host")
    if "\\" in parts.netloc:
        raise ValueError("its host holds a backslash")
    if parts.port == 0:
        raise ValueError("its port is 0")
    target = _path(parts.path) + (f"?{quote(parts.query, _KEPT)}" if parts.query else "")
    port = parts.port or _DEFAULT_PORTS[parts.scheme]
    return Url(parts.scheme, _host(parts.hostname), port, target)


def is_private_literal(host: str) -> bool:
    """Judges by the name alone, without DNS. The tool also checks each resolved address."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rpartition(".")[2] == "localhost"
    if isinstance(address, ipaddress.IPv6Address) and (
        address not in _GLOBAL_UNICAST or address.sixtofour or address.teredo
    ):
        return True
    return not address.is_global or address.is_multicast


def _host(name: str) -> str:
    if not name.isascii():
        import idna

        name = idna.encode(name, uts46=True).decode()
    name = name.removesuffix(".")
    if ":" in name and "%" not in name:
        return str(ipaddress.IPv6Address(name))
    if len(name) > 253 or not _NAME.fullmatch(name):
        raise ValueError("its host is not a valid name")
    if _ENDS_IN_NUMBER.search(name):
        try:
            return str(ipaddress.IPv4Address(name))
        except ValueError:
            raise ValueError("an address must be four plain decimal numbers") from None
    return name


def _path(path: str) -> str:
    """Normalizes as a server would, so that `/docs/%2e%2e/admin` does not match `/docs/*`."""
    escaped = _STRAY_PERCENT.sub("%25", quote(path, _KEPT))
    plain = _UNRESERVED_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), escaped)
    segments = plain.split("/")[1:]
    kept: list[str] = []
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments and segments[-1] in (".", ".."):
        kept.append("")
    return "/" + "/".join(kept)
