"""`loop.start`, `loop.send` and `loop.observe`: the public methods, on stdio and on the socket."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing
from pathlib import Path

import anyio
from msgspec.structs import replace

from fuse_daemon.api.jsonrpc import Method, Peer, Reply, RpcError
from fuse_daemon.core.config.sections.models import Effort
from fuse_daemon.core.errors import explain
from fuse_daemon.core.events import Json
from fuse_daemon.core.principal import LOCAL_USER
from fuse_daemon.core.validation import Field, NonNegativeInt, Validated, model_validator
from fuse_daemon.engine.gate.approval_mode import ApprovalMode
from fuse_daemon.engine.hosting.attachments import Attachment, check_extras
from fuse_daemon.engine.hosting.interfaces import LoopRequest
from fuse_daemon.engine.hosting.loops import Loops
from fuse_daemon.services.store.base import LoopRecord
from fuse_policy.types import Mode
from fuse_proto import __version__
from fuse_proto.local import OUTDATED_DAEMON

# Too short for a person to notice. Waking the client for each event would slow every tool call.
_LINGER_SECONDS = 0.025


class Params(Validated):
    loop_id: str = ""
    task: str = ""
    input: str = ""
    model: str = ""
    interactive: bool | None = None
    from_seq: NonNegativeInt = 0

    @model_validator(mode="before")
    @classmethod
    def _null_is_unset(cls, given: Json) -> Json:
        return {key: value for key, value in given.items() if value not in (None, "")}


class Client(Validated):
    version: str
    cwd: Path
    # Not validated: a value that is not UTF-8 holds surrogates.
    env: dict[object, object] = Field(repr=False)
    terminal: str = ""
    mcp_servers: list[Json] = Field([], repr=False)


class LocalParams(Params):
    """The parameters that only the user's own `fuse` command may send."""

    client: Client | None = None
    mode: Mode | None = None
    answers: ApprovalMode | None = None
    trace: Path | None = None
    effort: Effort | None = None
    max_cost: float | None = Field(None, gt=0)
    attachments: list[Attachment] = Field([])
    output_schema: Json | None = None
    # Cancels the loop if this connection closes.
    tied: bool = False
    # Replays only this many of the last events.
    tail: NonNegativeInt | None = None
    # Sends each event as it comes, and not in batches.
    at_once: bool = False
    cwd: str = ""
    ask_id: str = ""
    answer: str = ""
    # To accept a plan, `choices` has an option's label and this has the edited plan, if any.
    # The last option, or any other text, sends the plan back.
    advice: str = ""
    choices: list[str] = Field([])
    command: str = ""
    limit: int = 20
    if_idle: bool = False


class LoopMethods:
    """The public methods for one connection."""

    def __init__(self, loops: Loops, peer: Peer, origin: Callable[[], LoopRequest]) -> None:
        """`origin` gives the directory and environment of a caller that sends none."""
        self.loops, self._peer, self._origin = loops, peer, origin
        self.tied: list[str] = []
        self._observing: dict[str, object] = {}
        self._unobserved: dict[str, anyio.CancelScope] = {}

    def table(self) -> Mapping[str, Method]:
        return {
            "loop.start": self.method(self._start),
            "loop.send": self.method(self._send),
            "loop.observe": self._observe,
        }

    def parse(self, params: Json) -> LocalParams:
        return LocalParams(**Params.model_validate(params).model_dump())

    def method(self, handler: Callable[[LocalParams], Awaitable[Json]]) -> Method:
        async def call(params: Json, reply: Reply) -> None:
            await reply(await handler(self.parse(params)))

        return call

    def loop_request(self, params: LocalParams) -> LoopRequest:
        if client := params.client:
            if client.version != __version__:
                message = f"The daemon is version {__version__}, and this client {client.version}."
                raise RpcError(OUTDATED_DAEMON, message)
            environment = {str(name): str(value) for name, value in client.env.items()}
            origin = LoopRequest(LOCAL_USER, "local", client.cwd, environment, ApprovalMode.WAIT)
            origin = replace(origin, terminal=client.terminal, mcp_servers=client.mcp_servers)
        else:
            origin = self._origin()
        return replace(
            origin,
            answers=params.answers or origin.answers,
            interactive=params.interactive,
            model=params.model,
            mode=params.mode,
            trace=params.trace,
            effort=params.effort or "",
            max_cost=params.max_cost,
        )

    async def message_request(self, params: LocalParams) -> LoopRequest:
        """For a call that sends a message, with its attachments and schema checked."""
        request = self.loop_request(params)
        if not params.attachments and params.output_schema is None:
            return request
        sandbox = self.loops.host.preparer.sandbox_settings(request)
        extras = await check_extras(params.attachments, params.output_schema, sandbox)
        return replace(request, extras=extras)

    async def record(self, params: LocalParams) -> LoopRecord:
        return await self.loops.find(LOCAL_USER, params.loop_id)

    def unobserve(self, loop_id: str) -> None:
        self._observing.pop(loop_id, None)
        if waiting := self._unobserved.get(loop_id):
            waiting.cancel()

    async def _start(self, params: LocalParams) -> Json:
        loop_id, warnings = await self.loops.start(await self.message_request(params), params.task)
        if params.tied:
            self.tied.append(loop_id)
        return {"loop_id": loop_id} | ({"warnings": list(warnings)} if params.client else {})

    async def _send(self, params: LocalParams) -> Json:
        # Only the shell sends with a `client`, and it expects the loop to park afterwards.
        loop_request = replace(
            await self.message_request(params), interactive=True if params.client else None
        )
        await self.loops.send(await self.record(params), loop_request, params.input)
        return {}

    async def _observe(self, raw: Json, reply: Reply) -> None:
        params = self.parse(raw)
        record, last = await self.record(params), params.from_seq
        if params.tail is not None:
            last = max(last, record.last_seq - params.tail)
        # A mere observer must not carry on with the user's work under its own rules.
        takes_over = params.client or record.options["answers"] == ApprovalMode.UNATTENDED
        loop_request = self.loop_request(params) if takes_over else None
        batches = self.loops.follow(
            record, last, loop_request, 0 if params.at_once else _LINGER_SECONDS
        )
        self.unobserve(record.id)
        self._observing[record.id] = this = object()
        await reply({"replayed": record.last_seq - last, "last_seq": record.last_seq})
        try:
            async with aclosing(batches):
                while self._observing.get(record.id) is this:
                    # Only the wait can be cancelled: half a message would break the connection.
                    events = None
                    with anyio.CancelScope() as self._unobserved[record.id]:
                        events = await anext(batches, None)
                    if events is None:
                        break
                    notes = []
                    for event in events:
                        gap, last = event.seq != last + 1, event.seq
                        notes.append({"loop_id": record.id, "event": event.to_json(), "gap": gap})
                    if notes:
                        await self._peer.notify("loop.event", *notes)
        except Exception as error:
            await self._peer.notify("loop.error", {"loop_id": record.id, "message": explain(error)})
        finally:
            if self._observing.get(record.id) is this:
                del self._observing[record.id]
            if record.id not in self._observing:
                self._unobserved.pop(record.id, None)
