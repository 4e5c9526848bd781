"""What other features add to the network binding: plain HTTP routes, and a hook around RPCs."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

from msgspec import Struct

from fuse_daemon.core.config.sections.loop_server import AuthEntry


class HttpRequest(Struct, frozen=True):
    method: str
    path: str
    query: Mapping[str, str]
    # Names in lower case.
    headers: Mapping[str, str]
    body: bytes
    # None only on a public route.
    caller: AuthEntry | None

    __repr__ = object.__repr__  # It holds secrets.


class HttpReply(Struct, frozen=True):
    status: int
    body: bytes = b""
    content_type: str = "application/json"


class HttpRoute(Struct, frozen=True):
    path: str
    # May raise a FuseError, which becomes its HTTP status.
    handle: Callable[[HttpRequest], Awaitable[HttpReply]]
    methods: Sequence[str] = ("GET",)
    public: bool = False
    # A `host:port` of its own, instead of the main port.
    addr: str | None = None


class UnaryCall(Struct, frozen=True):
    # As in the proto file: `StartLoop`, `Send`, `CancelLoop`.
    method: str
    caller: AuthEntry
    headers: Mapping[str, str]
    # What the hook puts here is sent with the reply, or with the error.
    reply_headers: dict[str, str]

    __repr__ = object.__repr__  # It holds secrets.


class NetworkExtensions(Struct, frozen=True):
    routes: Sequence[HttpRoute] = ()
    # Entered in the handler's task, for an authenticated call. It sees the handler's exception.
    around_unary: Callable[[UnaryCall], AbstractContextManager[object]] = nullcontext
