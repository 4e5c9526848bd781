"""The socket's methods for diffs, reviews, undo and rewind. None wakes the loop."""

import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Literal

import anyio
from msgspec import Struct
from msgspec.structs import replace

from fuse_daemon.api.jsonrpc import Method, Reply
from fuse_daemon.api.loop_methods import LocalParams, LoopMethods
from fuse_daemon.api.service import Service
from fuse_daemon.core.errors import BadRequest
from fuse_daemon.core.events import Json
from fuse_daemon.core.payloads import WorkspaceUndo
from fuse_daemon.core.redaction import redact_record
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.core.worktrees import tree_name
from fuse_daemon.engine.hosting.moves import current_folder, folder_to_read
from fuse_daemon.engine.hosting.rewinds import amend
from fuse_daemon.features.checkpoints.changes import conversation_changes
from fuse_daemon.features.checkpoints.conversation import ConversationLog
from fuse_daemon.features.checkpoints.manager import CheckpointManager
from fuse_daemon.features.checkpoints.planner import RevertPlanner
from fuse_daemon.features.checkpoints.revert import Revert
from fuse_daemon.services.store.base import LoopRecord

_TEXT_CHARACTERS = 500
_INTERRUPTED = "It was interrupted, and is unfinished. Run it again to finish it."


class RevertParams(LocalParams):
    number: int = 0
    only: Literal["", "files", "conversation"] = ""
    fork: bool = False
    all: bool = False
    apply: bool = False
    html: bool = False
    # That of the plan which the user saw. If the plan is another by now, nothing is done.
    digest: str = ""


class _Target(Struct, frozen=True):
    params: RevertParams
    record: LoopRecord
    manager: CheckpointManager
    secrets: Secrets


class CheckpointMethods:
    """One connection's."""

    def __init__(self, service: Service, loops: LoopMethods) -> None:
        self._service, self._loops, self._host = service, loops, service.loops.host
        self._applying = anyio.CancelScope()

    def table(self) -> Mapping[str, Method]:
        handlers = {
            "loop.diff": self._diff,
            "loop.requests": self._requests,
            "loop.review": self._review,
            "loop.undo": self._undo,
            "loop.rewind": self._rewind,
        }
        table: dict[str, Method] = {name: partial(self._call, h) for name, h in handlers.items()}
        return table | {"loop.rewind.stop": self._stop}

    async def _call(
        self, handler: Callable[[_Target], Awaitable[Json]], given: Json, reply: Reply
    ) -> None:
        params, notices = RevertParams.model_validate(given), []

        async def notify(notice: str) -> None:
            notices.append(notice)

        record = await self._loops.record(params)
        caller = self._loops.loop_request(params)
        reverts = handler in (self._undo, self._rewind)
        folder = (current_folder if reverts else folder_to_read)(record, caller.directory)
        if reverts and not folder.is_dir() and (tree := tree_name(folder)):
            raise BadRequest(
                f"The work tree {tree} has been removed, so nothing in it can be taken back. "
                f"`fuse --resume {record.id}` makes it again, and has /rewind."
            )
        gone = not reverts and not folder.is_dir()
        # With `--worktree`, the caller speaks from the tree, which may be what has gone.
        present = next(p for p in (caller.directory, *caller.directory.parents) if p.is_dir())
        manager, secrets = self._service.checkpoints(
            replace(caller, directory=present if gone else folder)
        )
        manager = replace(manager, notify=notify, workspace=folder if gone else manager.workspace)
        answer = await handler(_Target(params, record, manager, secrets))
        await reply(redact_record(secrets, answer | {"notices": notices}))

    async def _stop(self, given: Json, reply: Reply) -> None:
        self._applying.cancel()
        await reply({})

    async def _diff(self, target: _Target) -> Json:
        log = await ConversationLog.read(self._host.store, target.record)
        changes = await conversation_changes(target.manager, log)
        text = os.fsencode(changes.patch).decode(errors="replace")
        return {"diff": text + "\n[The rest is cut off.]\n" * changes.cut}

    async def _review(self, target: _Target) -> Json:
        from fuse_daemon.api.review import review  # Most daemons never need its tables.

        facts = target.record, target.manager, target.secrets
        return await review(self._service, *facts, target.params.html)

    async def _requests(self, target: _Target) -> Json:
        log = await ConversationLog.read(self._host.store, target.record)
        short = (replace(each, text=each.text[:_TEXT_CHARACTERS]) for each in log.requests())
        return {"requests": [request.to_json() for request in short]}

    async def _undo(self, target: _Target) -> Json:
        record = target.record
        done = await self._revert(target, self._planner(target).undo(record.id))
        if done["applied"] and (undone := target.manager.take_undo_note(record.id)):
            announce = partial(self._host.changed_elsewhere, record.id)
            await amend(self._host.store, record, WorkspaceUndo(undone), announce)
        return done

    async def _rewind(self, target: _Target) -> Json:
        params, planner = target.params, self._planner(target)
        rewind = planner.rewind(target.record, params.number, params.only, params.fork)
        return await self._revert(target, rewind)

    def _planner(self, target: _Target) -> RevertPlanner:
        host, params = self._host, target.params
        if (hosted := host.loops.get(target.record.id)) and hosted.working:
            raise BadRequest("It is still working. Wait for its answer, or interrupt it first.")
        announce = host.changed_elsewhere
        return RevertPlanner(target.manager, host.store, announce, params.all, params.apply)

    async def _revert(self, target: _Target, planning: AbstractAsyncContextManager[Revert]) -> Json:
        self._applying = anyio.CancelScope()
        async with planning as revert:
            plan = revert.describe()
            if not target.params.apply or plan["empty"]:
                return plan
            if target.params.digest not in ("", plan["digest"]):
                raise BadRequest("Something changed after the plan was shown, so nothing was done.")
            with self._applying:
                return await revert.apply()
        return plan | {"applied": True, "whole": False, "lines": [_INTERRUPTED]}
