"""The interface of a route, which carries a request to a model and its response back."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from msgspec import Struct


class Response(Struct, frozen=True):
    status: int
    headers: Mapping[str, str]
    # Returns no bytes at the end, and raises Failure if the connection breaks.
    read: Callable[[], Awaitable[bytes]]


class ModelRoute(Protocol):
    # Begins a sentence about a failure: "The gateway at ...".
    subject: str
    # What to do when the key is refused, and when the model is unknown.
    key_fix: str
    model_fix: str
    idle_seconds: float
    # fuse's own child process may also send `notice` chunks, and a `cannot_run` error.
    is_own_child: bool

    def send(
        self, body: bytes, headers: Mapping[str, str]
    ) -> AbstractAsyncContextManager[Response]:
        """Raises Failure. Leaving the context ends the call."""
