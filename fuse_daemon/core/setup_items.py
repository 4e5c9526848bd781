"""What fuse did with each file and setting that it found. `fuse doctor` and `/context` list it."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from fuse_proto.text import one_line

# `later`: it loads when the agent touches a file that it covers. `waiting`: for `fuse trust`.
# `unused`: fuse has no use for it. `faulty`: some or all of it is lost, so each task says so.
ItemStatus = Literal["loaded", "later", "waiting", "unused", "faulty"]
_MAX_WARNINGS = 20


class SetupItem(Struct, frozen=True):
    # `instructions`, `skill`, `command`, `agent`, `rules`, `hook`, `server` or `setting`.
    kind: str
    status: ItemStatus
    # A file, with the line where there is one.
    source: str
    name: str = ""
    detail: str = ""

    def __str__(self) -> str:
        return one_line(": ".join(filter(None, [self.source, self.name, self.detail]))[:1000])


def faulty(kind: str, source: Path | str, detail: object, name: str = "") -> SetupItem:
    return SetupItem(kind, "faulty", str(source), name, str(detail))


def fault_warnings(items: list[SetupItem]) -> list[str]:
    faults = [str(item) for item in items if item.status == "faulty"]
    more = len(faults) - _MAX_WARNINGS
    return faults[:_MAX_WARNINGS] + [f"{more} more faults: `fuse doctor` lists them."] * (more > 0)
