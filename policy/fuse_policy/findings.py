"""Facts that inspection finds about a call, each with a level of risk."""

from enum import IntEnum

from msgspec import Struct

from fuse_policy.types import Concern, Layer


class Level(IntEnum):
    READ = 0
    WRITE = 1  # Provably inside the write roots.
    GRAY = 2  # Unknown: the classifier or `trust_sandbox` may allow it.
    ASK = 3  # A person decides, at the prompt or with an allow pattern.
    GUARDED = 4  # No allow pattern covers it.
    FORCED = 5  # No allow pattern or session grant covers it.
    DENY = 6


class Finding(Struct, frozen=True):
    level: Level
    rule: str
    reason: str
    concern: Concern | None = None
    layer: Layer = Layer.HEURISTIC


class InspectionError(Exception):
    """The gate cannot tell what the call would do. The message is a sentence that says why."""


class LimitExceeded(InspectionError):
    pass


class WorkBudget:
    """Bounds the work on one call. A step is about one look at the file system."""

    def __init__(self) -> None:
        self._steps = 30_000

    def spend(self, steps: int = 1) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise LimitExceeded("It expands to too many files or steps to check.")


def quote(text: str) -> str:
    return f"`{text}`" if len(text) <= 80 else f"`{text[:38]}…{text[-38:]}`"
