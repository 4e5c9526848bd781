"""Commits a decision to the audit log and the loop's events in one transaction, and flushes it."""

from collections.abc import Callable
from typing import Protocol

from msgspec import Struct, to_builtins
from msgspec.structs import asdict

from fuse_daemon.core.events import Draft, Json
from fuse_daemon.core.payloads import ClassifierReport, PermissionDecision
from fuse_daemon.core.principal import Principal
from fuse_daemon.core.redaction import redact_arguments, redact_record
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.engine.tool import CallContext
from fuse_daemon.services.audit.base import AuditLog, DecisionEntry, call_text
from fuse_daemon.services.store.base import JointWrite, Lease
from fuse_policy.types import Call, GateDecision, Mode, Place


class JointEmit(Protocol):
    async def __call__(self, *drafts: Draft, joint: JointWrite | None = None) -> None:
        """Like `Emit`, with more to write in the same transaction."""


class GatedCall(Struct, frozen=True):
    """A call that the gate is judging, with its context and mode."""

    call: Call
    context: CallContext
    mode: Mode


class Recorder(Struct, frozen=True):
    audit: AuditLog
    lease: Lease
    emit: JointEmit
    secrets: Secrets
    principal: Principal
    binding: str
    place: Place

    async def record(
        self,
        case: GatedCall,
        decision: GateDecision,
        *,
        by_human: bool = False,
        classifier: ClassifierReport | None = None,
        answers: int | None = None,
        event: Callable[..., PermissionDecision] = PermissionDecision,
    ) -> int:
        """Returns the audit `seq`. `event` may add fields that only the event gets."""
        call, context = case.call, case.context
        common: Json = redact_record(
            self.secrets,
            {
                "tool_call_id": context.id,
                "tool": call.tool,
                "mode": case.mode.value,
                "verdict": decision.verdict.value,
                "layer": decision.layer.value,
                "reason": decision.reason,
                "rule": decision.rule,
                "source": decision.source,
                "decided_by": "human" if by_human else "policy",
                "classifier": to_builtins(classifier),
            },
        )
        entry = DecisionEntry(
            loop_id=self.lease.loop_id,
            tenant=self.principal.tenant,
            subject=self.principal.subject,
            binding=self.binding,
            node_id=context.node.id,
            args=redact_arguments(self.secrets, call.tool, call.args),
            place=asdict(self.place),
            answers=answers,
            **common,
        )

        data = event(**common, command=call_text(call.tool, call.args))
        draft = Draft.of(data, context.node, context.turn)
        return await self.audit.record(
            self.lease, entry, lambda record: self.emit(draft, joint=record)
        )
