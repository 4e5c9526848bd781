"""Reads the destination of a request to the proxy. Each function raises ValueError."""

import re
from ipaddress import ip_address
from urllib.parse import urlsplit

from fuse_sandbox.egress.guard import Target

_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
# Resolvers read 2130706433 and 0x7f.1 as addresses, which a person who is asked would not.
_NUMERIC = re.compile(r"(.*\.)?(\d+|0x[0-9a-f]*)")


def parse_authority(text: str, default_port: int = 0) -> Target:
    url = urlsplit(f"//{text}")
    port = default_port if url.port is None else url.port
    if not port or url.netloc != text or "@" in text:
        raise ValueError("not a host and a port")
    return Target(canonical_host(url.hostname or ""), port)


def parse_url(text: str) -> tuple[Target, str]:
    """The target of an http:// URL, and its path with the query."""
    url = urlsplit(text)
    if url.scheme != "http":
        raise ValueError("not an http:// URL")
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    return parse_authority(url.netloc.rpartition("@")[2], 80), path


def canonical_host(text: str) -> str:
    name = text.lower().removesuffix(".")
    if len(name) <= 253 and _NAME.fullmatch(name) and not _NUMERIC.fullmatch(name):
        return name
    if "%" in name:
        raise ValueError("not a host name")
    return str(ip_address(name))
