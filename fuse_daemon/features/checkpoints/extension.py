"""Takes a snapshot before a request first changes the workspace, and another when it ends."""

from collections.abc import Mapping
from contextlib import suppress

import anyio
from msgspec import Struct, field

from fuse_daemon.core.errors import BadRequest, FuseError
from fuse_daemon.core.events import Draft, Json
from fuse_daemon.core.payloads import WorkspaceUndo
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.extension import LoopExtension, Operation
from fuse_daemon.features.checkpoints.manager import CheckpointManager, expire

_NAMED_PATHS = 50


class _Request(Struct, frozen=True):
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    begun: anyio.Event = field(default_factory=anyio.Event)
    ending: anyio.Event = field(default_factory=anyio.Event)
    ended: anyio.Event = field(default_factory=anyio.Event)


class Checkpoints(LoopExtension):
    def __init__(self, context: LoopContext) -> None:
        self._context = context
        self._manager = CheckpointManager(
            context.config, context.workspace, context.user_home, context.fuse_home
        )
        self._request: _Request | None = None
        self._undoing = anyio.Lock()
        # It lasts for the rest of the loop, since trying again would cost each request as much.
        self._failure = ""

    def operations(self) -> Mapping[str, Operation]:
        return {"loop.diff": self._diff, "loop.undo": self._undo}

    async def expand_input(self, text: str) -> str:
        # Here, so that the model hears of `fuse undo` before the input that followed it.
        await self._tell(self._manager.take_undo_note(self._context.loop_id))
        return text

    async def before_change(self) -> None:
        if self._request is None and not self._failure:
            self._request = _Request()
            self._context.tasks.start_soon(self._cover, self._request)
        if self._request:
            await self._request.begun.wait()

    async def end_request(self) -> None:
        if request := self._request:
            if not request.begun.is_set():
                request.scope.cancel()
            request.ending.set()
            await request.ended.wait()
            self._request = None

    async def aclose(self) -> None:
        await self.end_request()
        if self._manager.has(self._context.loop_id):
            await anyio.to_thread.run_sync(expire, self._context.fuse_home)

    async def _cover(self, request: _Request) -> None:
        try:
            with request.scope:
                async with self._undoing, self._manager.request(self._context.loop_id):
                    request.begun.set()
                    await request.ending.wait()
        except (FuseError, OSError) as error:
            self._failure = f"No checkpoints of this workspace, so no undo: {error}."
            with suppress(FuseError):
                await self._context.notice(self._failure)
        finally:
            request.begun.set()
            request.ended.set()

    async def _diff(self, params: Json) -> Json:
        if self._failure:
            raise FuseError(self._failure)
        return await self._manager.diff(self._context.loop_id)

    async def _undo(self, params: Json) -> Json:
        if self._failure:
            raise FuseError(self._failure)
        if self._request:
            raise BadRequest("A request is changing the workspace. Wait for it, or stop it.")
        async with self._undoing:
            undone = await self._manager.undo(self._context.loop_id, params.get("apply") is True)
        # After `fuse undo`, this one brings back the files that the model still knows.
        if undone["applied"] and not self._manager.take_undo_note(self._context.loop_id):
            await self._tell([change["path"] for change in undone["changes"]])
        return undone

    async def _tell(self, undone: list[str]) -> None:
        if undone:
            await self._context.emit(Draft.of(WorkspaceUndo(undone[:_NAMED_PATHS])))
