"""Addresses to listen on, and which of them only this machine can reach."""

import socket
from urllib.parse import urlsplit

from fuse_daemon.core.errors import FuseError
from fuse_proto.hosts import is_loopback

_BACKLOG = 1024


def split(addr: str) -> tuple[str, int]:
    host, _, port = addr.rpartition(":")
    return host.strip("[]"), int(port)


def names_loopback(host_header: str) -> bool:
    try:
        return "@" not in host_header and is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False


def listen(addr: str) -> socket.socket:
    host, port = split(addr)
    # With no host, as in `:8787`, every address of both families.
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    host = "127.0.0.1" if host.lower() == "localhost" else host
    try:
        return socket.create_server(
            (host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=both
        )
    except (OSError, TypeError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise FuseError(
            f"Cannot listen on {addr}: {cause.partition(' (while')[0]}. Choose another address."
        ) from None


def bound(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
