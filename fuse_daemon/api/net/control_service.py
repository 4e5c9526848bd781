"""`fuse.loop.v1.ControlService`."""

from contextlib import suppress

import anyio

from fuse_daemon.api.net import messages
from fuse_daemon.api.net.calls import Context, current_caller
from fuse_daemon.api.net.loop_service import own_loop
from fuse_daemon.api.service import Service
from fuse_daemon.core.errors import BadRequest, Forbidden, FuseError, NotFound
from fuse_daemon.core.events import Json
from fuse_daemon.core.payloads import ApprovalRequest
from fuse_daemon.engine.gate.approval_mode import ApprovalMode
from fuse_daemon.services.audit.base import AuditQuery
from fuse_daemon.services.identity.callers import principal_of
from fuse_daemon.services.store.base import LoopRecord
from fuse_proto.gen.fuse.loop.v1 import loop_pb as pb

_DEFAULT_PAGE, _MAX_PAGE = 100, 1000


class ControlService:
    def __init__(self, service: Service) -> None:
        self._service, self._loops = service, service.loops
        self._cancelling: set[str] = set()

    async def list_loops(self, request: pb.ListLoopsRequest, _: Context) -> pb.ListLoopsResponse:
        records = await self._own_loops(_page(request.limit), request.id_prefix)
        return pb.ListLoopsResponse(loops=[messages.loop(record) for record in records])

    async def cancel_loop(self, request: pb.CancelLoopRequest, _: Context) -> pb.CancelLoopResponse:
        record, host = await own_loop(self._service, request.loop_id), self._loops.host
        await self._loops.stop(record, "cancel")
        if record.id not in host.loops and record.id not in self._cancelling:
            self._cancelling.add(record.id)
            host.tasks.start_soon(self._see_cancelled, record)
        return pb.CancelLoopResponse()

    async def answer_approval(
        self, request: pb.AnswerApprovalRequest, _: Context
    ) -> pb.AnswerApprovalResponse:
        record = await own_loop(self._service, request.loop_id)
        event = (await self._loops.state(record)).asks.get(request.ask_id)
        ask = event and event.data
        if not isinstance(ask, ApprovalRequest):
            raise NotFound("Nothing waits under that ask_id: it was answered or withdrawn.")
        # The dev token can see asks that were put to the user's terminal.
        if record.options["answers"] != ApprovalMode.OWNER or ask.args.get("unsandboxed"):
            raise Forbidden("Only the local user, at a terminal, can answer this.")
        options = [option for option in ask.options if option != "always"]
        if request.answer not in options:
            raise BadRequest(f"The answer must be one of: {', '.join(options)}.")
        await self._loops.answer(record, request.ask_id, request.answer, request.advice)
        return pb.AnswerApprovalResponse()

    async def list_decisions(
        self, request: pb.ListDecisionsRequest, _: Context
    ) -> pb.ListDecisionsResponse:
        principal, limit = principal_of(current_caller()), _page(request.limit)
        if request.loop_id:
            loop_id = (await own_loop(self._service, request.loop_id)).id
            found = await self._service.audit.decisions(AuditQuery(loop_id=loop_id, limit=limit))
        elif not principal.subject:
            found = await self._decisions_by_loop(limit)
        else:
            local_subject = self._service.config.tool_identity.local_subject
            subject = principal.subject if principal.remote else local_subject
            query = AuditQuery(tenant=principal.tenant, subject=subject, limit=limit)
            found = await self._service.audit.decisions(query)
            # A remote subject can be the one that the local user's calls are recorded under.
            own = {loop for loop in {d["loop_id"] for d in found} if await self._owns(loop)}
            found = [decision for decision in found if decision["loop_id"] in own]
        return pb.ListDecisionsResponse(decisions=[messages.decision(each) for each in found])

    async def _see_cancelled(self, record: LoopRecord) -> None:
        """Ends the loop here if its holder died before it read the cancellation."""
        host = self._loops.host

        async def unread() -> bool:
            return [mail.kind for mail in await host.store.mail(record.id)][-1:] == ["cancel"]

        with suppress(FuseError):
            while await unread():
                if not (await host.refresh(record)).holder:
                    await self._loops.stop(record, "cancel")
                    break
                await anyio.sleep(host.timing.lease_ttl / 3)
        self._cancelling.discard(record.id)

    async def _decisions_by_loop(self, limit: int) -> list[Json]:
        """Searches loop by loop, since an empty subject would match everyone's records."""
        found: list[Json] = []
        for record in await self._own_loops(_MAX_PAGE, ""):
            found += await self._service.audit.decisions(AuditQuery(loop_id=record.id, limit=limit))
            found = sorted(found, key=lambda decision: decision["seq"])[-limit:]
        return found

    async def _own_loops(self, limit: int, prefix: str) -> list[LoopRecord]:
        caller = current_caller()
        return await self._loops.host.store.list_loops(
            caller.tenant, caller.subject, prefix=prefix, limit=limit
        )

    async def _owns(self, loop_id: str) -> bool:
        try:
            await own_loop(self._service, loop_id)
        except (NotFound, Forbidden):
            return False
        return True


def _page(limit: int) -> int:
    if limit > _MAX_PAGE:
        raise BadRequest(f"The limit is {limit}. Ask for {_MAX_PAGE} at most.")
    return limit or _DEFAULT_PAGE
