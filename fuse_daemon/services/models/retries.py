"""How long to wait before the next attempt of a model call, and when to give up."""

import random

import anyio

from fuse_daemon.services.models.wire.failures import Failure

_FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 30
# A server may name this long a delay even if the alias allows no time for retries.
_ALWAYS_WAITED_SECONDS = 60
# After these, a server that keeps saying "retry at once" is no longer believed.
_TRUSTED_DELAYS = 5


class RetrySchedule:
    """For one call. An outage or a rate limit is retried until `patience` seconds have passed."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._outage_began: float | None = None
        # Counted apart, so that a long outage does not use up the attempts for a bad reply.
        self._outages = self._others = 0

    def next_wait(self, failure: Failure) -> float | None:
        """None means to give up."""
        if failure.outage:
            count = self._outages = self._outages + 1
            if self._outage_began is None:
                self._outage_began = anyio.current_time()
            has_time = anyio.current_time() - self._outage_began < self._patience
        else:
            count = self._others = self._others + 1
            has_time = False
        if (count >= failure.attempts and not has_time) or self.is_too_long(failure):
            return None
        if failure.wait_seconds is not None and count <= _TRUSTED_DELAYS:
            return failure.wait_seconds
        backoff = min(_FIRST_WAIT_SECONDS * 2.0 ** min(count - 1, 30), _LONGEST_WAIT_SECONDS)
        # The jitter keeps subagents that failed together from returning together.
        return max(backoff * random.uniform(0.75, 1.25), failure.wait_seconds or 0)

    def is_too_long(self, failure: Failure) -> bool:
        return (failure.wait_seconds or 0) > max(self._patience, _ALWAYS_WAITED_SECONDS)
