"""What the gate writes to the audit log."""

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

from msgspec import Struct

from fuse_daemon.core.events import Json
from fuse_daemon.services.store.base import JointWrite, Lease
from fuse_policy.access import REQUEST_ACCESS, wanted
from fuse_policy.patterns import HTTP
from fuse_policy.requests import request_text
from fuse_policy.types import NETWORK, Call
from fuse_proto.tools import traits_of

# Commits a decision's event under the lease's fence, with the joint write that adds its record.
# That write gives the event its `audit_seq`.
Announce = Callable[[JointWrite], Awaitable[None]]


def call_text(tool: str, args: Mapping[str, object]) -> str:
    """Returns the call's main argument, to show beside the tool's name."""
    if tool == HTTP:
        return request_text(args)
    if tool == NETWORK:
        return f"{args.get('host')}:{args.get('port')}"
    if tool == REQUEST_ACCESS:
        return ", ".join(f"{kind} {value}" for kind, value in wanted(Call(tool, args)))
    if tool == "grep":
        return f"{args.get('pattern')} in {args.get('path') or '.'}"
    if tool == "job":
        return f"{args.get('id')} {args.get('input') or ''}".rstrip()
    if traits_of(tool).patch:
        from fuse_proto.patch import describe

        return describe(str(args.get("patch")))
    # An MCP tool has no subject, so all its arguments are shown.
    main = [args[key] for key in traits_of(tool).subject[:1] if key in args]
    return str(main[0]) if main else json.dumps(dict(args), ensure_ascii=False)


class DecisionEntry(Struct, frozen=True):
    """One decision of the gate, already redacted."""

    loop_id: str
    tenant: str
    subject: str
    binding: str
    node_id: str
    tool_call_id: str
    tool: str
    args: Json
    # The `fuse_policy.Place` that the call was judged in, as JSON, for `fuse audit replay`.
    place: Json
    mode: str
    verdict: str
    layer: str
    reason: str
    rule: str
    # The file that the rule came from, or "built-in".
    source: str
    decided_by: str
    classifier: Json | None = None
    # For the answer to an ask: the ask's `seq`.
    answers: int | None = None


class AuditQuery(Struct, frozen=True):
    loop_id: str = ""
    tenant: str = ""
    subject: str = ""
    tool: str = ""
    verdict: str = ""
    since: float | None = None
    until: float | None = None
    # The latest so many.
    limit: int | None = None


class AuditLog(Protocol):
    async def record(
        self, lease: Lease, entry: DecisionEntry, announce: Announce | None = None
    ) -> int:
        """Commits under the lease's fence and returns the `seq`. If it raises, nothing may run."""

    async def record_outcome(self, decision_seq: int, outcome: str, seconds: float) -> None: ...

    async def decisions(self, query: AuditQuery) -> list[Json]:
        """Oldest first, each with its `outcome` where one followed."""
