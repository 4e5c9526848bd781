"""Who is calling: bearer tokens, and the limits that a tenant's callers share."""

import hashlib
import hmac
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fuse_daemon.core.config.sections.loop_server import AuthEntry, TenantLimits
from fuse_daemon.core.errors import LimitReached
from fuse_daemon.core.principal import LOCAL_USER, Principal
from fuse_daemon.core.validation import SecretStr

DEV_TOKEN = "fuse-dev-token"
# Built without validation, which lets no configured token be the local user.
DEV_CALLER = AuthEntry.model_construct(
    token=SecretStr(DEV_TOKEN), tenant=LOCAL_USER.tenant, subject=LOCAL_USER.subject
)


def principal_of(caller: AuthEntry) -> Principal:
    return Principal(caller.tenant, caller.subject, remote=caller is not DEV_CALLER)


class Tokens:
    def __init__(self, entries: Sequence[AuthEntry]) -> None:
        self._known = [(_digest(entry.token.get_secret_value()), entry) for entry in entries]

    def caller(self, authorization: str) -> AuthEntry | None:
        """Finds the token's entry in constant time, so that timing reveals nothing."""
        scheme, _, token = authorization.partition(" ")
        given = _digest(token.strip())
        matches = [entry for digest, entry in self._known if hmac.compare_digest(digest, given)]
        return matches[0] if matches and token.strip() and scheme.lower() == "bearer" else None


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


class Quotas:
    """Per-tenant limits, counted on each instance. The config bounds the number of tenants."""

    def __init__(self, limits: TenantLimits) -> None:
        self._limits = limits
        self._allowances: dict[str, tuple[float, float]] = {}
        self._observers: Counter[str] = Counter()

    def spend_request(self, tenant: str) -> None:
        """A token bucket that holds one second's worth."""
        rate, now = self._limits.requests_per_second, time.monotonic()
        burst = max(rate, 1.0)
        left, then = self._allowances.get(tenant, (burst, now))
        left = min(burst, left + (now - then) * rate)
        if left < 1:
            raise LimitReached(f"This tenant may make {rate:g} requests a second. Slow down.")
        self._allowances[tenant] = left - 1, now

    @contextmanager
    def observer(self, tenant: str) -> Iterator[None]:
        limit = self._limits.observers
        if self._observers[tenant] >= limit:
            raise LimitReached(f"This tenant has {limit} open streams, its limit. Close one.")
        self._observers[tenant] += 1
        try:
            yield
        finally:
            self._observers[tenant] -= 1
