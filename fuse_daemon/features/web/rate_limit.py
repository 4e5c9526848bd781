"""Keeps all of a loop's agents, together, within a search provider's rate limit."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

import anyio

# Requests that leave a second apart may arrive a little closer.
_MARGIN = 1.05


class RateLimiter:
    def __init__(self, gap: float) -> None:
        self._gap = gap
        self._last = -math.inf
        self._paused_until = -math.inf
        self._queue = anyio.Lock()

    async def wait(self) -> None:
        async with self._queue:
            # A reply may move the time either way during the wait.
            while (left := self._next() - anyio.current_time()) > 0:
                await anyio.sleep(min(left, 0.1))
            self._last = anyio.current_time()

    def learn(self, headers: Mapping[str, str]) -> None:
        """Takes the rate from Brave's headers, which list the limit per second first."""
        limits = _numbers(headers, "x-ratelimit-limit")
        if len(limits) > 1 and limits[0]:
            self._gap = 1 / limits[0]

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, anyio.current_time() + seconds)
        # Else every agent would come back in the same instant.
        self._gap = self._gap or 1

    def _next(self) -> float:
        return max(self._last + self._gap * _MARGIN, self._paused_until)


def seconds_to_wait(headers: Mapping[str, str]) -> float:
    """Reads how long a 429 reply asks the client to wait."""
    after = headers.get("retry-after", "")
    if re.fullmatch(r"[0-9.]+", after) and (seconds := _numbers(headers, "retry-after")):
        return seconds[0]
    try:
        return parsedate_to_datetime(after).timestamp() - time.time()
    except (ValueError, OverflowError):
        pass
    resets, left, limits = (
        _numbers(headers, f"x-ratelimit-{name}") for name in ("reset", "remaining", "limit")
    )
    # A window with a limit of 0 has none.
    windows = zip(resets, left, limits or [1] * len(resets), strict=False)
    spent = [reset for reset, remaining, limit in windows if limit and not remaining]
    return max(spent or resets[:1] or [1])


def _numbers(headers: Mapping[str, str], name: str) -> list[float]:
    return [float(text) for text in re.findall(r"[0-9]+(?:\.[0-9]+)?", headers.get(name, ""))]
