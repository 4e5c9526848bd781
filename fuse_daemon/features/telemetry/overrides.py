"""Log levels that a tenant has set for itself or one of its loops, each for a limited time."""

import time
from collections.abc import Callable

from msgspec import Struct

from fuse_daemon.core.errors import LimitReached

MAX_PER_TENANT = 256


class Override(Struct, frozen=True):
    level: str
    # Seconds since the epoch.
    expires: float


class Overrides:
    """The loop id "" stands for the whole tenant."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._tenants: dict[str, dict[str, Override]] = {}

    def level(self, tenant: str, loop_id: str) -> str | None:
        if own := self._tenants.get(tenant):
            for override in own.get(loop_id), own.get(""):
                if override and override.expires > self._clock():
                    return override.level
        return None

    def of(self, tenant: str) -> dict[str, Override]:
        now = self._clock()
        return {key: it for key, it in self._tenants.get(tenant, {}).items() if it.expires > now}

    def put(self, tenant: str, loop_id: str, level: str, ttl: float) -> Override:
        own = self.of(tenant) | {loop_id: Override(level, self._clock() + ttl)}
        if len(own) > MAX_PER_TENANT:
            raise LimitReached(f"This tenant has {MAX_PER_TENANT} overrides. Delete one, or wait.")
        self._tenants[tenant] = own
        return own[loop_id]

    def delete(self, tenant: str, loop_id: str) -> None:
        self._tenants.get(tenant, {}).pop(loop_id, None)

    def counts(self) -> dict[str, int]:
        keys = [key for tenant in self._tenants for key in self.of(tenant)]
        return {"tenant": keys.count(""), "loop": len(keys) - keys.count("")}
