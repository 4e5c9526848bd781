"""A time limit that is paused while a person is being asked."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import anyio


class Clock:
    def __init__(self, seconds: float) -> None:
        self.expired = False
        self._left = seconds
        self._pauses = 0
        self._scope: anyio.CancelScope | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Leaves the block when the time is up."""
        with anyio.CancelScope() as self._scope:
            self._resume()
            yield
        self.expired = self._scope.cancelled_caught

    @contextmanager
    def paused(self) -> Iterator[None]:
        if self._scope and not self._pauses:
            self._left = self._scope.deadline - anyio.current_time()
            self._scope.deadline = math.inf
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            self._resume()

    def _resume(self) -> None:
        if self._scope and not self._pauses:
            self._scope.deadline = anyio.current_time() + self._left
