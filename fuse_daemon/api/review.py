"""Gathers a conversation's records for its review. It does not wake the loop."""

import anyio
from msgspec import to_builtins

from fuse_daemon.api.service import Service
from fuse_daemon.core.events import Json
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.features.checkpoints.changes import conversation_changes
from fuse_daemon.features.checkpoints.conversation import ConversationLog
from fuse_daemon.features.checkpoints.manager import CheckpointManager
from fuse_daemon.features.review.build import Evidence, build_review
from fuse_daemon.features.review.masking import Masker
from fuse_daemon.services.audit.base import AuditQuery
from fuse_daemon.services.store.base import LoopRecord

MAX_PATCH_BYTES = 8 << 20


async def review(
    service: Service, record: LoopRecord, manager: CheckpointManager, secrets: Secrets, html: bool
) -> Json:
    log = await ConversationLog.read(service.loops.host.store, record)
    changes = await conversation_changes(manager, log, MAX_PATCH_BYTES)
    decisions = await service.audit.decisions(AuditQuery(loop_id=record.id))
    outcomes = {each["seq"]: each["outcome"] for each in decisions if each.get("outcome")}

    def work() -> Json:
        evidence = Evidence(record, log.events, changes, outcomes, log.irreversible(0))
        masker = Masker(secrets, log.events)
        masked = masker.review(build_review(evidence, secrets))
        answer = {"review": to_builtins(masked)}
        if html:
            from fuse_daemon.features.review.page import render_page

            answer["html"] = render_page(masked, evidence, masker)
        return answer

    return await anyio.to_thread.run_sync(work)
