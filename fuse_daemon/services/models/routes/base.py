"""What a route to a model is."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from msgspec import Struct


class Response(Struct, frozen=True):
    status: int
    headers: Mapping[str, str]
    # Returns no bytes at the end, and raises Failure if the connection breaks.
    read: Callable[[], Awaitable[bytes]]


class Route(Protocol):
    # Begins a sentence about a failure: "The gateway at ...".
    subject: str
    # What to do when the key is refused, and when the model is unknown.
    key_fix: str
    model_fix: str
    idle_seconds: float
    # Then a chunk may be a `notice` for the user, or say why the model `cannot_run`.
    is_own_child: bool

    def send(
        self, body: bytes, headers: Mapping[str, str]
    ) -> AbstractAsyncContextManager[Response]:
        """Raises Failure. Leaving the context ends the call."""
