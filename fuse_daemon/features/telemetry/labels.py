"""Which tenants, models and tools a signal may name.

The sets are fixed at the start, from the config alone. So traffic can neither add a series nor
smuggle text out as the name of a tool.
"""

import hashlib
from collections.abc import Iterable

from msgspec import Struct

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.config.sections.observability import Dimension
from fuse_daemon.core.principal import DEFAULT_TENANT
from fuse_policy.types import BUILT_IN_TOOLS

OVERFLOW = "__overflow__"


class LabelLimiter(Struct, frozen=True):
    values: frozenset[str]
    budget: int

    def label(self, value: str) -> str:
        return value if value in self.values else OVERFLOW


def admitted_labels(config: Config) -> dict[str, LabelLimiter]:
    """By dimension: `tenant`, `model` and `tool`."""
    settings, permissions = config.observability.cardinality, config.permissions
    salt = settings.salt.get_secret_value() if settings.salt else ""
    tenants = [DEFAULT_TENANT, *(entry.tenant for entry in config.loop_server.auth)]
    patterns = (*permissions.auto_approve, *permissions.always_prompt, *permissions.disabled)
    mcp_tools = [name for name in patterns if name.startswith("mcp:") and not {*name} & {*"*?["}]
    return {
        "tenant": _admit(settings.tenant, tenants, salt),
        "model": _admit(settings.model, config.models.aliases, salt),
        "tool": _admit(settings.tool, [*BUILT_IN_TOOLS, *mcp_tools], salt),
    }


def _admit(dimension: Dimension, named: Iterable[str], salt: str) -> LabelLimiter:
    # By hash, so that instances agree on who is left out, whatever the order in their files.
    def rank(value: str) -> bytes:
        return hashlib.sha256(f"{salt}\0{value}".encode()).digest()[:8]

    pinned = frozenset(dimension.pinned)
    catalog = set(named if dimension.catalog is None else dimension.catalog) - pinned
    chosen = sorted(catalog, key=rank)[: dimension.budget - len(pinned)]
    return LabelLimiter(pinned.union(chosen), dimension.budget)
