"""What the broker needs to know of a host."""

import ssl
from collections.abc import Awaitable, Callable, Sequence

from msgspec import Struct

from fuse_sandbox.egress.authority import Authority


class BrokeredCredential(Struct, frozen=True):
    name: str
    placeholder: str
    # Raises a ProxyRefusal if the token cannot be had.
    token: Callable[[], Awaitable[str]]
    # The host has answered 401, so the token may have expired.
    rejected: Callable[[], None]
    # If set, it takes the place of the user name in a Basic login.
    username: str = ""


class BrokeredHost(Struct, frozen=True):
    credentials: Sequence[BrokeredCredential]
    read_only: bool
    authority: Authority
    # Checks the real host's certificate.
    verifier: Callable[[], Awaitable[ssl.SSLContext]]
