"""Tells a user who chose no profile, once, that `autonomous` would spare them some prompts."""

from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from fuse_policy.types import Mode, Settings

HINT = (
    "fuse has asked several times for things that its sandbox contains. "
    "`fuse init --profile autonomous` allows those; pushes, secrets and new hosts still ask."
)
_ASKS_BEFORE_HINT = 3
# Holds the format's version, and the number of such asks in all conversations.
_FILE = "profile-hint"


def as_autonomous(settings: Settings) -> Settings:
    return replace(settings, mode=Mode.AUTO, trust_sandbox=True)


def is_pending(fuse_home: Path, settings: Settings) -> bool:
    chosen = settings.trust_sandbox or settings.mode not in (Mode.SMART, Mode.AUTO)
    return not chosen and _count(fuse_home) < _ASKS_BEFORE_HINT


def count_ask(fuse_home: Path) -> bool:
    """Counts an ask that the profile would allow. True if the hint is due."""
    count = _count(fuse_home) + 1
    return _save(fuse_home, count) and count == _ASKS_BEFORE_HINT


def silence(fuse_home: Path) -> None:
    _save(fuse_home, _ASKS_BEFORE_HINT)


def _count(fuse_home: Path) -> int:
    with suppress(OSError, ValueError):
        return int((fuse_home / _FILE).read_text().removeprefix("1 "))
    return 0


def _save(fuse_home: Path, count: int) -> bool:
    with suppress(OSError):
        (fuse_home / _FILE).touch(0o600)
        (fuse_home / _FILE).write_text(f"1 {count}\n")
        return True
    return False
