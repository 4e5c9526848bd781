"""Describes loops for the shell's status line, menus and session list."""

from pathlib import Path

from msgspec.structs import replace

from fuse_daemon.api.service import Service
from fuse_daemon.core.events import Json, rfc3339
from fuse_daemon.engine.hosting.hosted import INPUT
from fuse_daemon.engine.hosting.interfaces import LoopRequest
from fuse_daemon.engine.hosting.loops import shown_status
from fuse_daemon.services.store.base import LoopRecord
from fuse_policy.types import Mode


def summary(record: LoopRecord) -> Json:
    return {
        "loop_id": record.id,
        "title": record.title,
        "status": shown_status(record),
        "workspace": record.workspace,
        "model": record.model,
        "interactive": record.interactive,
        "created": rfc3339(record.created),
        "updated": rfc3339(record.updated),
        "last_seq": record.last_seq,
    }


async def describe_loop(service: Service, record: LoopRecord, loop_request: LoopRequest) -> Json:
    loops = service.loops
    hosted = loops.host.loops.get(record.id)
    mode = record.options.get("mode") if record.live else None
    its_own = replace(
        loop_request,
        directory=Path(record.workspace),
        model=record.model,
        mode=Mode(mode) if mode else None,
    )
    described = await service.describe(its_own)
    if hosted and hosted.serving:
        # What holds in the loop, whatever the config has said since.
        gate = hosted.parts.gate
        described["mode"] = mode or gate.settings.mode.value
        described["answers"] = gate.answers.value
        described["sandbox"] = gate.recorder.place.sandboxed
        described["sandbox_level"] = gate.recorder.place.sandbox_level
        described["flow_guard"] = gate.flow is not None
    mails = await loops.host.store.mail(record.id)
    state = await loops.state(record)
    return described | {
        "status": shown_status(record),
        "last_seq": state.last_seq,
        "context_tokens": state.context_tokens,
        "total_tokens": state.total_tokens,
        "input_tokens": state.total_input_tokens,
        "cached_tokens": state.total_cached_tokens,
        "cost_usd": state.total_cost_usd,
        "marked_by": (state.marked_by or described["marked_by"]) if described["flow_guard"] else "",
        "queue": [mail.body["input"] for mail in mails if mail.kind == INPUT],
        "grants": sorted(state.grants),
        "asks": [ask.to_json() for ask in state.asks.values()],
        "agents": [
            {"node_id": child, "parent_id": start.node_id, "label": label}
            for child, (start, label) in state.agents.items()
        ],
    }
