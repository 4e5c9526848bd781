"""A bounded queue that a thread of its own empties, so that a stuck output stalls no loop."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

log = logging.getLogger("fuse")
T = TypeVar("T")
_REASONS = {
    "traces": ("unavailable", "timeout", "rejected", "internal"),
    "logs": ("write_failed", "internal"),
}
_QUIET_SECONDS = 60


class ExportFailed(Exception):
    """`lost` counts the items that did not arrive, if that is not the whole batch."""

    def __init__(self, reason: str, lost: int | None = None) -> None:
        self.reason, self.lost = reason, lost


class ExportQueue(Generic[T]):
    def __init__(
        self,
        signal: str,
        export: Callable[[list[T]], None],
        capacity: int,
        batch_size: int,
        linger: float,
    ) -> None:
        self.signal = signal
        # By reason. They start at 0, or Prometheus would miss the first increase.
        self.errors = dict.fromkeys(_REASONS[signal], 0)
        self.dropped = self.errors | {"queue_full": 0}
        self._export, self._capacity, self._linger = export, capacity, linger
        self._batch_size = min(batch_size, (capacity + 1) // 2)
        self._items: deque[T] = deque()
        self._any, self._due = threading.Event(), threading.Event()
        self._closing = self._abandoned = False
        self._sending = 0
        self._quiet_until = 0.0
        # A daemon thread: one that is stuck in a write must not keep the process alive.
        self._thread = threading.Thread(target=self._run, name=f"fuse-{signal}", daemon=True)
        self._thread.start()

    def put(self, item: T) -> None:
        waiting = len(self._items)
        if waiting >= self._capacity:
            self.dropped["queue_full"] += 1
            return
        self._items.append(item)
        if not self._any.is_set():
            self._any.set()
        if waiting + 1 >= self._batch_size and not self._due.is_set():
            self._due.set()

    def close(self, patience: float) -> bool:
        """Whether the thread got through what was waiting, and ended."""
        self._closing = True
        self._due.set()
        self._any.set()
        self._thread.join(patience)
        if stuck := self._thread.is_alive():
            # No scrape is left to show this count.
            lost = self._sending + len(self._items)
            log.warning("could not export %s before the exit; %d dropped", self.signal, lost)
            self._abandoned = True
        return not stuck

    def _run(self) -> None:
        while self._items or not self._closing:
            if not self._closing:
                self._any.wait()
                self._due.wait(self._linger)
            self._due.clear()
            self._any.clear()
            waiting = len(self._items)
            for start in range(0, waiting, self._batch_size):
                if self._abandoned:
                    return
                self._sending = min(self._batch_size, waiting - start)
                self._send([self._items.popleft() for _ in range(self._sending)])

    def _send(self, batch: list[T]) -> None:
        try:
            self._export(batch)
        except ExportFailed as failure:
            self._count(failure.reason, len(batch) if failure.lost is None else failure.lost)
        except Exception:
            self._count("internal", len(batch))

    def _count(self, reason: str, lost: int) -> None:
        self.errors[reason] += 1
        self.dropped[reason] += lost
        if time.monotonic() >= self._quiet_until and not self._abandoned:
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
            total = sum(self.dropped.values())
            log.warning("could not export %s (%s); %d dropped so far", self.signal, reason, total)
