"""The methods that serve the `fuse` command. They may change in any release."""

import os
from collections.abc import Callable, Mapping
from functools import partial

from msgspec.structs import replace

from fuse_daemon.api import worktree_methods
from fuse_daemon.api.describe import describe_loop, summary
from fuse_daemon.api.jsonrpc import Method, Peer, Reply
from fuse_daemon.api.loop_methods import LocalParams, LoopMethods
from fuse_daemon.api.service import Service
from fuse_daemon.core.errors import BadRequest, NotFound
from fuse_daemon.core.events import Json
from fuse_daemon.core.principal import LOCAL_USER
from fuse_daemon.core.redaction import redact_record
from fuse_daemon.engine.hosting.hosted import HostedLoop
from fuse_daemon.engine.hosting.interfaces import LoopRequest
from fuse_daemon.engine.hosting.moves import later_in_a_tree, latest_in
from fuse_daemon.features.checkpoints.location import adopt
from fuse_daemon.services.audit.base import AuditQuery
from fuse_daemon.services.store.base import LoopRecord
from fuse_proto import __version__
from fuse_proto.local import socket_path

_MAX_SESSIONS = 10_000
_OPERATIONS = ("loop.jobs", "loop.mcp", "loop.context")
_ON_CHECKPOINTS = (
    *("loop.diff", "loop.requests", "loop.review"),
    *("loop.undo", "loop.rewind", "loop.rewind.stop"),
)


class LocalMethods(LoopMethods):
    def __init__(
        self,
        service: Service,
        peer: Peer,
        origin: Callable[[], LoopRequest],
        stop: Callable[[], None],
    ) -> None:
        super().__init__(service.loops, peer, origin)
        self._service, self._host, self._stop_daemon = service, service.loops.host, stop
        self._checkpoint_methods: Mapping[str, Method] = {}

    def parse(self, params: Json) -> LocalParams:
        return LocalParams.model_validate(params)

    def table(self) -> Mapping[str, Method]:
        handlers = {
            "loop.resume": self._resume,
            "loop.unobserve": self._unobserve,
            "loop.find": self._find,
            "loop.list": self._list,
            "loop.remove": self._remove,
            "loop.move": self._move,
            "loop.answer": self._answer,
            "loop.describe": self._describe,
            "loop.models": self._models,
            "loop.audit": self._audit,
            "daemon.status": self._status,
        }
        table = {name: self.method(handler) for name, handler in handlers.items()}
        for kind in ("interrupt", "cancel", "finish"):
            table[f"loop.{kind}"] = self.method(partial(self._stop, kind))
        for kind in ("set", "compact", "run"):
            table[f"loop.{kind}"] = self.method(partial(self._control, kind))
        for action in ("open", "find", "leave"):
            table[f"worktree.{action}"] = partial(self._worktree, action)
        for name in _OPERATIONS:
            table[name] = partial(self._operate, name)
        for name in _ON_CHECKPOINTS:
            table[name] = partial(self._on_checkpoints, name)
        return {**super().table(), **table, "daemon.stop": self._shut_down}

    async def _resume(self, params: LocalParams) -> Json:
        record, loop_request = await self.record(params), await self.message_request(params)
        last_seq, warnings = await self.loops.resume(record, loop_request, params.input)
        if params.tied:
            self.tied.append(record.id)
        # It is read again, as resuming follows a folder that was moved.
        resumed = {"loop_id": record.id, "workspace": (await self.record(params)).workspace}
        return resumed | {"last_seq": last_seq, "warnings": list(warnings)}

    async def _unobserve(self, params: LocalParams) -> Json:
        self.unobserve(params.loop_id)
        return {}

    async def _records(self, params: LocalParams, limit: int) -> list[LoopRecord]:
        return await self._host.store.list_loops(
            LOCAL_USER.tenant,
            LOCAL_USER.subject,
            workspace=os.path.realpath(params.cwd) if params.cwd else "",
            prefix=params.loop_id,
            limit=limit,
        )

    async def _find(self, params: LocalParams) -> Json:
        if params.cwd and not params.loop_id:
            latest = await latest_in(self._host.store, params.cwd)
            return summary(latest) | {"hint": await later_in_a_tree(self._host.store, latest)}
        records = await self._records(params, 100)
        if not params.loop_id:
            # `fuse mcp-server` leaves loops with no model, which hold no conversation.
            records = [record for record in records if record.model]
        if not records:
            missing = repr(params.loop_id[:64]) if params.loop_id else "yet"
            raise NotFound(f"There is no conversation {missing}. `fuse sessions` lists them all.")
        if params.loop_id and len(records) > 1:
            raise BadRequest(f"Several ids start with {params.loop_id!r}. Give more of it.")
        return summary(records[0])

    async def _list(self, params: LocalParams) -> Json:
        records = await self._records(params, _MAX_SESSIONS)
        asks = {id_: len(hosted.journal.state.asks) for id_, hosted in self._host.loops.items()}
        return {"loops": [summary(record) | {"asks": asks.get(record.id, 0)} for record in records]}

    async def _remove(self, params: LocalParams) -> Json:
        record = await self.record(params)
        await self.loops.remove(record)
        await self._service.forget(record.id)
        return {}

    async def _move(self, params: LocalParams) -> Json:
        directory = self.loop_request(params).directory
        moved = await self.loops.move(await self.record(params), directory)
        adopt(self._service.fuse_home, directory.resolve(), moved.id)
        return summary(moved)

    async def _answer(self, params: LocalParams) -> Json:
        record = await self.record(params)
        await self.loops.answer(record, params.ask_id, params.answer, params.advice, params.choices)
        return {}

    async def _stop(self, kind: str, params: LocalParams) -> Json:
        await self.loops.stop(await self.record(params), kind)
        return {}

    async def _open(self, params: LocalParams) -> HostedLoop:
        loop_request = replace(self.loop_request(params), interactive=True, model="", mode=None)
        return await self.loops.open(await self.record(params), loop_request)

    async def _control(self, kind: str, params: LocalParams) -> Json:
        body = {"mode": params.mode or "", "model": params.model, "command": params.command}
        await (await self._open(params)).control(kind, body)
        return {}

    async def _operate(self, name: str, params: Json, reply: Reply) -> None:
        hosted = await self._open(self.parse(params))
        for extension in hosted.parts.extensions:
            if operation := extension.operations().get(name):
                return await reply(redact_record(hosted.builder.secrets, await operation(params)))
        raise BadRequest(f"This loop cannot answer {name}.")

    async def _on_checkpoints(self, name: str, params: Json, reply: Reply) -> None:
        from fuse_daemon.api.checkpoint_methods import CheckpointMethods

        if not self._checkpoint_methods:
            self._checkpoint_methods = CheckpointMethods(self._service, self).table()
        await self._checkpoint_methods[name](params, reply)

    async def _worktree(self, action: str, params: Json, reply: Reply) -> None:
        caller, name = self.loop_request(self.parse(params)), str(params.get("name", ""))
        await reply(await worktree_methods.answer(action, self._service.fuse_home, caller, name))

    async def _describe(self, params: LocalParams) -> Json:
        loop_request = self.loop_request(params)
        if not params.loop_id:
            return await self._service.describe(loop_request)
        return await describe_loop(self._service, await self.record(params), loop_request)

    async def _models(self, params: LocalParams) -> Json:
        return {"models": await self._service.usable_models(self.loop_request(params))}

    async def _audit(self, params: LocalParams) -> Json:
        query = AuditQuery(loop_id=(await self.record(params)).id, limit=params.limit)
        return {"decisions": await self._service.audit.decisions(query)}

    async def _status(self, params: LocalParams) -> Json:
        return {
            "pid": os.getpid(),
            "socket": socket_path(str(self._service.fuse_home)),
            "version": __version__,
            "loops": len(self._host.loops),
            "running": self._running(),
        }

    async def _shut_down(self, params: Json, reply: Reply) -> None:
        stopping = not (self.parse(params).if_idle and self._running())
        # Before the reply, so that no loop starts between the check and the stop.
        self._host.draining |= stopping
        await reply({"stopping": stopping})
        if stopping:
            self._stop_daemon()

    def _running(self) -> int:
        return sum(hosted.working for hosted in self._host.loops.values())
