"""A loop's append-only event log is its only truth. `payloads` defines the kinds of event."""

from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Protocol

from msgspec import Struct, to_builtins

from fuse_daemon.core.payloads import LoopFinished, LoopParked, Payload, decode

Json = dict[str, Any]
# The kinds of event that end a request.
ENDS = (LoopParked.kind, LoopFinished.kind)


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

    @classmethod
    def of(cls, data: Payload, node: Node = ROOT, turn: int = 0) -> "Draft":
        return cls(data.kind, to_builtins(data), node, turn)

    @property
    def data(self) -> Payload:
        return decode(self.kind, self.payload)


class Event(Struct, frozen=True, dict=True):
    seq: int
    ts: float
    node_id: str
    parent_id: str
    depth: int
    turn: int
    kind: str
    # As stored and sent, with any field that a later release added. Code reads `data`.
    payload: Json

    @cached_property
    def data(self) -> Payload:
        return decode(self.kind, self.payload)

    @property
    def node(self) -> Node:
        return Node(self.node_id, self.parent_id, self.depth)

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
    text = datetime.fromtimestamp(ts, UTC).isoformat(timespec="microseconds")
    return text.replace("+00:00", "Z")
