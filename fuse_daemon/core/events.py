"""A loop's append-only event log is its only truth. docs/events.md lists the kinds."""

from datetime import UTC, datetime
from typing import Any, Protocol

from msgspec import Struct

Json = dict[str, Any]
# The kinds of event that end a request.
ENDS = ("loop.parked", "loop.finished")


class Node(Struct, frozen=True):
    """One agent in a loop's tree."""

    id: str = "root"
    parent_id: str = ""
    depth: int = 0
    label: str = ""


ROOT = Node()


class Draft(Struct, frozen=True):
    """An event before the store has numbered it."""

    kind: str
    payload: Json
    node: Node = ROOT
    turn: int = 0


class Event(Struct, frozen=True):
    seq: int
    ts: float
    node_id: str
    parent_id: str
    depth: int
    turn: int
    kind: str
    payload: Json

    def to_json(self) -> Json:
        return {
            "seq": self.seq,
            "ts": rfc3339(self.ts),
            "node_id": self.node_id,
            "parent_id": self.parent_id,
            "depth": self.depth,
            "turn": self.turn,
            "kind": self.kind,
            "payload": self.payload,
        }


class Emit(Protocol):
    async def __call__(self, *drafts: Draft) -> None:
        """Redacts the drafts and commits them together."""


def rfc3339(ts: float) -> str:
    return datetime.fromtimestamp(ts, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
