"""Plans an undo or a rewind. It needs a store, and neither a daemon nor a model."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from msgspec import Struct
from msgspec.structs import replace

from fuse_daemon.core.errors import BadRequest
from fuse_daemon.core.events import Json
from fuse_daemon.core.principal import LOCAL_USER
from fuse_daemon.engine.hosting.moves import current_folder
from fuse_daemon.features.checkpoints.conversation import ConversationLog
from fuse_daemon.features.checkpoints.manager import CheckpointManager
from fuse_daemon.features.checkpoints.revert import Purpose, Revert
from fuse_daemon.services.store.base import LoopRecord, Store

_NOT_KEPT = "changes whose checkpoints were never made, or have been dropped"


class RevertPlanner(Struct, frozen=True):
    manager: CheckpointManager
    store: Store
    announce: Callable[[str], None] = lambda loop_id: None
    # Also takes back what changed outside any call, or while another task's command ran.
    everything: bool = False
    # False for a plan that will only be shown.
    writes: bool = True

    @asynccontextmanager
    async def undo(self, loop_id: str = "") -> AsyncIterator[Revert]:
        """The latest request or revert that changed something: this loop's, or any loop's."""
        scope = self._scope(loop=loop_id)
        async with self.manager.helper(self.writes) as helper:
            while True:
                plan = await helper.ask("plan", scope=scope)
                latest, log, to_seq = plan["latest"], None, 0
                owner = plan["resuming"]["loop_id"] if plan["resuming"] else latest["loop"] or ""
                record = await self.store.get_loop(LOCAL_USER.tenant, owner)
                log = await self._read_idle(record) if record else None
                if plan["resuming"] or not latest["conversation"]:
                    break
                rewind = log.rewind_event(latest["request"]) if log else None
                if log and rewind and not log.has_request_after(rewind.seq):
                    to_seq = rewind.seq
                if to_seq or plan["count"] or plan["git"] or plan["skipped"]:
                    break
                scope["passed_over"].append(latest["request"])
            redo, last_seq = latest["source"] == "revert", record.last_seq if record else 0
            purpose = Purpose("undo", os.urandom(8).hex(), owner, last_seq, to_seq, redo=redo)
            purpose = Purpose(**plan["resuming"]) if plan["resuming"] else purpose
            gone = log.irreversible(plan["seq"]) if log and plan["seq"] and not redo else []
            line = f"{'restore':<8}the conversation, as it was before the rewind" if to_seq else ""
            parts = self.manager, self.store, helper, self.announce
            yield Revert(*parts, log, purpose, scope, plan, gone, line)

    @asynccontextmanager
    async def rewind(
        self, record: LoopRecord, number: int, only: str = "", fork: bool = False
    ) -> AsyncIterator[Revert]:
        """To just before a request. `only` is `files` or `conversation`."""
        if fork and only == "files":
            raise BadRequest("A fork starts a new conversation, so it cannot be of the files only.")
        log = await self._read_idle(record)
        requests = log.requests()
        request = requests[number - 1] if 0 < number <= len(requests) else None
        spans = log.spans() if request and only != "conversation" else []
        scope = self._scope(spans=spans, seq=request.seq if request else 0)
        scope["time"] = request.ts if request else 0
        async with self.manager.helper(self.writes) as helper:
            plan = await helper.ask("plan", scope=scope)
            if plan["resuming"]:
                purpose = Purpose(**plan["resuming"])
                if (purpose.loop_id, purpose.number) != (record.id, number):
                    raise BadRequest(
                        f"An earlier {purpose.kind} did not finish. `fuse undo` finishes it."
                    )
            elif request is None:
                held = f"has requests 1 to {len(requests)}" if requests else "has no request"
                raise BadRequest(f"This conversation {held}. `fuse rewind --list` shows them.")
            else:
                to_seq = 0 if only == "files" else request.seq
                purpose = Purpose(
                    "rewind", os.urandom(8).hex(), record.id, record.last_seq, to_seq, fork, number
                )
            gone = log.irreversible(request.seq) if request else []
            if request and spans and log.lacks_checkpoints(plan["covered"], request.seq):
                gone.insert(0, _NOT_KEPT)
            line = _conversation_line(purpose, len(requests))
            parts = self.manager, self.store, helper, self.announce
            text = request.text if request and purpose.to_seq else ""
            yield Revert(*parts, log, purpose, scope, plan, gone, line, text)

    def _scope(self, **given: object) -> Json:
        blank: Json = {"loop": "", "passed_over": [], "spans": [], "seq": None}
        return blank | {"everything": self.everything} | given

    async def _read_idle(self, record: LoopRecord) -> ConversationLog:
        if record.status == "running" and record.holder:
            raise BadRequest(f"Conversation {record.id} is still at work. Wait for it, or stop it.")
        # It refuses if another folder has taken the place of the conversation's.
        folder = current_folder(record, self.manager.workspace)
        return await ConversationLog.read(self.store, replace(record, workspace=str(folder)))


def _conversation_line(purpose: Purpose, requests: int) -> str:
    if purpose.fork:
        return f"{'fork':<8}a new conversation, without request {purpose.number} and what follows"
    if not purpose.to_seq or purpose.number > requests:
        return ""
    which = f"s {purpose.number} to {requests}" if purpose.number < requests else f" {requests}"
    return f"{'forget':<8}request{which} of the conversation"
