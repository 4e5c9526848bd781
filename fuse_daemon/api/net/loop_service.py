"""`fuse.loop.v1.LoopService`."""

import os
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from pathlib import Path

from msgspec.structs import replace

from fuse_daemon.api.net import messages
from fuse_daemon.api.net.calls import Calls, Context, current_caller
from fuse_daemon.api.service import Service
from fuse_daemon.core.errors import BadRequest, NotFound
from fuse_daemon.core.events import Event
from fuse_daemon.engine.gate.approval_mode import ApprovalMode
from fuse_daemon.engine.hosting.interfaces import LoopRequest
from fuse_daemon.services.identity.callers import principal_of
from fuse_daemon.services.store.base import LoopRecord
from fuse_proto.gen.fuse.loop.v1 import loop_pb as pb

_NETWORK_ANSWERS = (ApprovalMode.OWNER, ApprovalMode.UNATTENDED)


async def own_loop(service: Service, loop_id: str) -> LoopRecord:
    if not loop_id:
        raise BadRequest("The loop_id is empty. Give the one that StartLoop returned.")
    try:
        return await service.loops.find(principal_of(current_caller()), loop_id)
    except NotFound:
        raise NotFound(f"There is no loop {loop_id[:64]!r}. ListLoops lists yours.") from None


class LoopService:
    def __init__(self, service: Service, calls: Calls, dev_directory: Path | None) -> None:
        self._service, self._loops, self._calls = service, service.loops, calls
        self._directory = dev_directory or Path("/")
        self._environment = dict(os.environ)

    async def start_loop(self, request: pb.StartLoopRequest, _: Context) -> pb.StartLoopResponse:
        if not request.task.strip():
            raise BadRequest("The task is empty. Say what fuse should do.")
        loop_request = replace(
            self._launch(request.approvals), interactive=request.interactive, model=request.model
        )
        loop_id, _warnings = await self._loops.start(loop_request, request.task)
        return pb.StartLoopResponse(loop_id=loop_id)

    async def send(self, request: pb.SendRequest, _: Context) -> pb.SendResponse:
        record = await own_loop(self._service, request.loop_id)
        await self._loops.send(record, self._relaunch(record), request.input)
        return pb.SendResponse()

    async def observe(
        self, request: pb.ObserveRequest, _: Context
    ) -> AsyncIterator[pb.ObserveEvent]:
        last, remote = request.from_seq, principal_of(current_caller()).remote
        async with aclosing(self._calls.stream(request.tenant, self._follow(request))) as batches:
            async for events in batches:
                if not events:
                    yield pb.ObserveEvent(keepalive=True)
                for event in events:
                    gap, last = event.seq != last + 1, event.seq
                    yield pb.ObserveEvent(event=messages.event(event, remote), gap=gap)

    async def _follow(self, request: pb.ObserveRequest) -> AsyncGenerator[Sequence[Event], None]:
        record = await own_loop(self._service, request.loop_id)
        # The dev token can watch the user's terminal work, but does not carry it on unasked.
        loop_request = (
            self._relaunch(record) if record.options["answers"] in _NETWORK_ANSWERS else None
        )
        async with aclosing(self._loops.follow(record, request.from_seq, loop_request)) as batches:
            async for events in batches:
                yield events

    def _relaunch(self, record: LoopRecord) -> LoopRequest:
        return self._launch(record.options["answers"] == ApprovalMode.OWNER)

    def _launch(self, approvals: bool) -> LoopRequest:
        return LoopRequest(
            principal_of(current_caller()),
            "net",
            self._directory,
            self._environment,
            ApprovalMode.OWNER if approvals else ApprovalMode.UNATTENDED,
            max_live_loops=self._service.config.loop_server.limits.live_loops,
        )
