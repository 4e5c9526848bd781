"""The state of one connection, which the transport and `ServerConnection` share."""

from contextvars import ContextVar
from typing import Any

import anyio
from msgspec import Struct, field

from fuse_daemon.features.mcp.log import ServerLog

MAX_MESSAGE = 16 << 20
TOO_LARGE = f"It sent a message of over {MAX_MESSAGE >> 20} MiB."
# What a server may send between two requests, or within this many seconds.
_WINDOW = 10
_MAX_LINES = 5000
_MAX_BYTES = 4 * MAX_MESSAGE
_GOODBYE_SECONDS = 1

# What a transport yields to the SDK: its streams to read and write. Their types are private there.
TransportStreams = tuple[Any, Any]


class RequestState(Struct):
    """One request's extra HTTP headers, and the facts of its reply that the SDK hides."""

    headers: dict[str, str] = field(default_factory=dict)
    status: int = 0
    # The body of a refusal, as the server wrote it.
    complaint: str = ""

    __repr__ = object.__repr__  # It holds secrets.


# The SDK sends each message in the context of the task that made it.
CURRENT_REQUEST: ContextVar[RequestState | None] = ContextVar("exchange", default=None)


class ServerLink:
    def __init__(self, log: ServerLog) -> None:
        self.log = log
        # Around everything that holds the connection open.
        self.scope = anyio.CancelScope()
        # It is ready, or will never be.
        self.settled = anyio.Event()
        self.ending = anyio.Event()
        self.gone = anyio.Event()
        self.reason = ""
        # What may explain a failure: a hidden path, a blocked host, or junk on stdout.
        self.clue = ""
        # How many of its connections the sandbox has refused.
        self.blocks = 0
        # What its entry may lack, if it does not start.
        self.advice = ""
        self.renew_allowance()

    def end(self, reason: str) -> None:
        """Closes the connection, politely if it still works. The first reason given is kept."""
        if not self.ending.is_set():
            self.reason = reason
            self.ending.set()
            self.scope.deadline = anyio.current_time() + _GOODBYE_SECONDS * self.settled.is_set()

    def renew_allowance(self) -> None:
        self._since, self._lines, self._bytes = anyio.current_time(), 0, 0

    def admit(self, chunk: bytes) -> bool:
        """Counts a chunk against the rate limit. Past it, ends the connection and returns False."""
        if anyio.current_time() - self._since > _WINDOW:
            self.renew_allowance()
        self._lines += chunk.count(b"\n") or chunk.count(b"\r")
        self._bytes += len(chunk)
        if self._lines <= _MAX_LINES and self._bytes <= _MAX_BYTES:
            return True
        self.end(
            f"It flooded fuse: over {_MAX_LINES} lines or {_MAX_BYTES >> 20} MiB in {_WINDOW} s."
        )
        return False
