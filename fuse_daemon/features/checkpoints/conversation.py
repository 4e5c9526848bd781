"""What a rewind needs to know from a conversation's events."""

import os
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from fuse_daemon.core.events import Event, Json, rfc3339
from fuse_daemon.core.payloads import (
    PermissionDecision,
    ToolCalled,
    UserInput,
)
from fuse_daemon.core.rewind_payloads import ConversationForked, ConversationRewound
from fuse_daemon.engine.hosting.journal import read_log
from fuse_daemon.engine.hosting.rewinds import surviving
from fuse_daemon.services.store.base import LoopRecord, Store
from fuse_policy.types import NETWORK, Layer
from fuse_proto.tools import edited_paths, traits_of

_PUSH = re.compile(r"\bgit(\s+-\S+(\s+[^-\s]\S*)?){,8}\s+push\b[^\n;&|]*")
# One install makes hundreds of these, so they are listed by host.
_READ = re.compile(r"(?:GET|HEAD) ([^/,]+)")
_SHOWN_CHARACTERS = 120


class UserRequest(Struct, frozen=True):
    # From 1.
    number: int
    seq: int
    ts: float
    text: str

    def to_json(self) -> Json:
        return {"number": self.number, "seq": self.seq, "ts": rfc3339(self.ts), "text": self.text}


class ConversationLog(Struct, frozen=True):
    record: LoopRecord
    # All of them, with those that were rewound.
    events: Sequence[Event]

    @classmethod
    async def read(cls, store: Store, record: LoopRecord) -> "ConversationLog":
        return cls(record, [event async for event in read_log(store, record.id)])

    def requests(self) -> list[UserRequest]:
        inputs = [(e, e.data) for e in surviving(self.events) if is_user_request(e)]
        return [
            UserRequest(number, event.seq, event.ts, data.typed or data.content)
            for number, (event, data) in enumerate(inputs, 1)
            if isinstance(data, UserInput)
        ]

    def spans(self) -> list[Json]:
        """The loops whose steps are this conversation's: itself, and a fork's ancestors."""
        forks = [e.data for e in self.events if isinstance(e.data, ConversationForked)]
        ancestors = forks[-1].ancestors if forks else {}
        own: Json = {"loop": self.record.id, "until": None}
        return [*({"loop": loop, "until": seq} for loop, seq in ancestors.items()), own]

    def rewind_event(self, revert_id: str) -> Event | None:
        rewinds = (e for e in self.events if isinstance(e.data, ConversationRewound))
        return next((e for e in rewinds if e.payload["id"] == revert_id), None)

    def has_request_after(self, seq: int) -> bool:
        return any(event.seq > seq and is_user_request(event) for event in self.events)

    def lacks_checkpoints(self, covered: dict[str, int | None], since: int = 0) -> bool:
        """Whether a request changed the workspace and its steps are not, or no longer, kept."""
        spans, request = self.spans(), 0
        for event in self.events:
            request = event.seq if is_user_request(event) else request
            if request >= since and _may_have_changed(event):
                loop = next(s["loop"] for s in spans if event.seq < (s["until"] or event.seq + 1))
                if (start := covered.get(loop)) is None or start > request:
                    return True
        return False

    def irreversible(self, since: int) -> list[str]:
        """What the conversation did beyond the workspace from an event on."""
        # A long list is cut short, and a push matters more than a download.
        lines = dict.fromkeys(self._irreversible(since))
        return sorted(lines, key=lambda line: line.startswith("connection:"))

    def _irreversible(self, since: int) -> Iterator[str]:
        calls: dict[tuple[str, str], Json] = {}
        unprotected: set[tuple[str, str]] = set()
        # With the events that were rewound, since their effects stay.
        for event in self.events:
            match data := event.data:
                case ToolCalled() if event.seq >= since:
                    calls[event.node_id, data.id] = data.args
                    unprotected.discard((event.node_id, data.id))
                case PermissionDecision() if event.seq >= since:
                    key = event.node_id, data.tool_call_id
                    if data.layer == Layer.CHECKPOINT:
                        unprotected.add(key)
                    if data.verdict == "allow":
                        runs = traits_of(data.tool).runs
                        for push in _PUSH.finditer(data.command) if runs else ():
                            yield _line("push", push[0])
                        if read := data.tool == "http" and _READ.match(data.command):
                            yield _line("connection", read[1])
                        elif kind := self._effect(data, calls.get(key, {}), key in unprotected):
                            yield _line(kind, data.command)

    def _effect(self, decision: PermissionDecision, args: Json, unprotected: bool) -> str:
        tool, traits = decision.tool, traits_of(decision.tool)
        if tool.startswith("mcp:"):
            return f"MCP call {tool.removeprefix('mcp:')}"
        if tool == NETWORK:
            return "connection"
        if tool in ("web_fetch", "http"):
            return "request"
        if traits.runs and args.get("unsandboxed"):
            return "command outside the sandbox"
        for path in edited_paths(tool, args):
            workspace = self.record.workspace
            real = os.path.realpath(os.path.join(workspace, path))
            if path.startswith("~/") or not real.startswith(f"{workspace}/"):
                return "file outside the workspace"
        return "change without a checkpoint" if unprotected and traits.changes_workspace else ""


def is_user_request(event: Event) -> bool:
    return isinstance(event.data, UserInput) and not event.depth and event.data.by != "fuse"


def _line(kind: str, text: str) -> str:
    return f"{kind}: {' '.join(text.split())[:_SHOWN_CHARACTERS]}".removesuffix(": ")


def _may_have_changed(event: Event) -> bool:
    data = event.data
    if not isinstance(data, PermissionDecision) or data.verdict != "allow":
        return False
    return traits_of(data.tool).changes_workspace and data.layer != Layer.SAFELIST
