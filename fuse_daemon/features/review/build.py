"""Puts a review together. It does no I/O."""

import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from msgspec import Struct

from fuse_daemon.core.events import Event
from fuse_daemon.core.flow_payloads import FlowMarked
from fuse_daemon.core.payloads import (
    LoopFinished,
    LoopParked,
    SandboxStart,
    UserInput,
    WorkspaceUndo,
)
from fuse_daemon.core.rewind_payloads import ConversationForked, ConversationRewound
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.engine.conversation_changes import ChangedFile, ConversationChanges
from fuse_daemon.engine.hosting.loops import shown_status
from fuse_daemon.engine.hosting.rewinds import surviving
from fuse_daemon.features.review import activity
from fuse_daemon.features.review.attention import file_attention
from fuse_daemon.features.review.report import Attention, ConversationReview, FileSummary
from fuse_daemon.services.store.base import LoopRecord

# The kinds of attention, the most urgent first.
_ORDER = ("secret", "unsandboxed", "runs_later", "deleted_data", "tests", "dependency", "unchecked")


class Evidence(Struct, frozen=True):
    record: LoopRecord
    # With those that were rewound: what a rewind cannot take back still counts.
    events: Sequence[Event]
    changes: ConversationChanges
    # By the `seq` of each audit record that has one.
    outcomes: Mapping[int, str]
    irreversible: list[str]


def build_review(evidence: Evidence, secrets: Secrets) -> ConversationReview:
    record, events, changes = evidence.record, evidence.events, evidence.changes
    current = surviving(events)
    inputs = (e.data for e in current if isinstance(e.data, UserInput) and not e.depth)
    status, error = _outcome(record, events)
    attention = [item for file in changes.files for item in file_attention(file, secrets)]
    attention += _unsandboxed(events)
    attention += _lost_in_git(changes)
    attention += _gaps(changes)
    return ConversationReview(
        attention=sorted(attention, key=lambda item: _ORDER.index(item.kind)),
        loop_id=record.id,
        workspace=record.workspace,
        requests=[each.typed or each.content for each in inputs if each.by != "fuse"],
        status=status,
        error=error,
        files=[_summary(file) for file in changes.files],
        commits=changes.commits,
        checks=activity.check_runs(current, changes.steps),
        marked_by=next((e.data.source for e in events if isinstance(e.data, FlowMarked)), ""),
        sandbox_level=_sandbox_level(events),
        hosts=activity.hosts_reached(events, evidence.outcomes),
        permissions=activity.permissions(events),
        irreversible=evidence.irreversible,
        usage=activity.usage(events, time.time() if status == "running" else None),
    )


def _outcome(record: LoopRecord, events: Sequence[Event]) -> tuple[str, str]:
    if record.status == "running":
        return shown_status(record), ""
    status, error = "done", ""
    for before, event in pairwise(events):
        # An undo or a rewind closes with an end of its own, which is no outcome of the task.
        amended = isinstance(before.data, WorkspaceUndo | ConversationRewound | ConversationForked)
        # Nor is the end that follows when the user leaves a shell whose loop is parked.
        idle = amended or isinstance(before.data, LoopParked)
        if isinstance(end := event.data, LoopFinished | LoopParked) and not idle:
            status, error = end.status, end.content if end.status == "error" else ""
    return status, error


def _sandbox_level(events: Sequence[Event]) -> str:
    starts = (event.data for event in events if isinstance(event.data, SandboxStart))
    levels = {start.level for start in starts if start.outcome == "success"}
    return next((level for level in ("landlock", "full") if level in levels), "")


def _summary(file: ChangedFile) -> FileSummary:
    uncertain = file.outside or file.shared or not file.by_calls
    return FileSummary(file.path, file.status, file.added, file.removed, file.ignored, uncertain)


def _unsandboxed(events: Sequence[Event]) -> Iterator[Attention]:
    for call, _ in activity.allowed_calls(events):
        if call.args.get("unsandboxed") and "command" in call.args:
            reason = "it ran outside the sandbox, with all your rights"
            yield Attention("unsandboxed", str(call.args["command"]), reason)


def _lost_in_git(changes: ConversationChanges) -> Iterator[Attention]:
    for ref in changes.refs:
        if ref.new is None:
            name = ref.name.removeprefix("refs/heads/").removeprefix("refs/tags/")
            yield Attention("deleted_data", name, "a branch or tag was deleted")
    for commit in changes.dropped_commits:
        reason = "an earlier commit was dropped or rewritten"
        yield Attention("deleted_data", f"{commit.id[:8]} {commit.subject}", reason)


def _gaps(changes: ConversationChanges) -> Iterator[Attention]:
    if changes.incomplete:
        yield Attention("unchecked", "checkpoints", "some changes have none, and are missing here")
    if changes.cut:
        yield Attention("unchecked", "diff", "it is too long, so the last files were not read")
