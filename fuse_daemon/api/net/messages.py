"""Converts events, loops and audit records to protobuf messages."""

import re
from datetime import datetime

from protobuf.wkt import Timestamp

from fuse_daemon.core.events import ENDS, Event, Json
from fuse_daemon.core.payloads import ModelRetry, RequestFailed, SpawnDone
from fuse_daemon.engine.gate.approval_mode import ApprovalMode
from fuse_daemon.engine.hosting.loops import shown_status
from fuse_daemon.services.store.base import LoopRecord
from fuse_daemon.services.store.database import encode
from fuse_proto.gen.fuse.loop.v1 import loop_pb as pb

# The fields in which fuse explains a failure, where it may name the operator's gateway or files.
_EXPLANATIONS = {RequestFailed.kind: "err", ModelRetry.kind: "reason", SpawnDone.kind: "err"}
_LOCATION = re.compile(r"\bhttps?://[^\s`'\"]*[^\s`'\".,:;)]|(?<![\w/])~?/[\w.-]+/[\w./-]*\w")


def event(source: Event, remote: bool) -> pb.Event:
    return pb.Event(
        seq=source.seq,
        ts=_timestamp(source.ts),
        node_id=source.node_id,
        parent_id=source.parent_id,
        depth=source.depth,
        turn=source.turn,
        kind=source.kind,
        payload=_json(_without_locations(source) if remote else source.payload),
    )


def loop(record: LoopRecord) -> pb.Loop:
    return pb.Loop(
        loop_id=record.id,
        status=shown_status(record),
        title=record.title,
        model=record.model,
        interactive=record.interactive,
        approvals=record.options["answers"] == ApprovalMode.OWNER,
        last_seq=record.last_seq,
        created=_timestamp(record.created),
        updated=_timestamp(record.updated),
    )


def decision(stored: Json) -> pb.Decision:
    texts = ("loop_id", "tool_call_id", "tool", "mode", "verdict", "layer", "reason", "decided_by")
    return pb.Decision(
        seq=stored["seq"],
        ts=Timestamp.from_datetime(datetime.fromisoformat(stored["ts"])),
        args=_json(stored["args"]),
        outcome=stored.get("outcome") or "",
        **{name: stored[name] for name in texts},
    )


def _without_locations(source: Event) -> Json:
    payload = source.payload
    failed = source.kind in ENDS and payload.get("status") == "error"
    name = "content" if failed else _EXPLANATIONS.get(source.kind)
    if name and payload.get(name):
        return payload | {name: _LOCATION.sub("[hidden]", payload[name])}
    return payload


def _json(value: object) -> bytes:
    return encode(value).encode()


def _timestamp(ts: float) -> Timestamp:
    seconds, micros = divmod(round(ts * 1e6), 1_000_000)
    return Timestamp(seconds=seconds, nanos=micros * 1000)
