"""The interface of a connection to a model's server, and how it fails."""

from collections.abc import AsyncIterator, Mapping
from typing import Protocol

from msgspec import Struct

CONNECT_SECONDS = 10
KEEP_SECONDS = 60


class HttpResponse(Struct, frozen=True):
    status: int
    headers: list[tuple[bytes, bytes]]
    # Raises ConnectionBroken.
    body: AsyncIterator[bytes]


class HttpConnection(Protocol):
    """Serves one request at a time, and connects again when it has to."""

    async def send(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes
    ) -> HttpResponse:
        """Raises ConnectionBroken."""

    async def finish(self) -> None:
        """Ends the response, whether or not all of it was read."""

    async def aclose(self) -> None: ...


class ConnectionBroken(Exception):
    pass


class Unreachable(ConnectionBroken):
    """No connection came about, so the server saw nothing of the request."""

    def __init__(self, cause: BaseException, *, timed_out: bool, by_proxy: bool = False) -> None:
        super().__init__(f"no answer in {CONNECT_SECONDS} s" if timed_out else _first_cause(cause))
        self.timed_out, self.by_proxy = timed_out, by_proxy


def _first_cause(error: BaseException) -> str:
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    cause = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
    cause = cause or next((arg for arg in error.args if isinstance(arg, BaseException)), None)
    return _first_cause(cause) if cause else str(error)
