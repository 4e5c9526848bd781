"""Publishes a running command's output as events, less often the more there has been."""

from contextlib import suppress
from typing import NamedTuple

import anyio

from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.events import Draft
from fuse_daemon.core.payloads import ToolOutput
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import CallContext
from fuse_daemon.features.workspace.output_text import OutputText, redacted_output
from fuse_sandbox.clock import Clock
from fuse_sandbox.live import Sandbox
from fuse_sandbox.running import Ran, RunningCall


class _Pace(NamedTuple):
    # It holds until a call's events have cost so many characters.
    until: int
    seconds: float
    characters: int


# A call that ends sooner makes no event, and no request of the worker.
_QUICK_SECONDS = 0.25
_PACES = (_Pace(64 << 10, 0.1, 8000), _Pace(256 << 10, 1, 500), _Pace(512 << 10, 10, 500))
# About what the store needs for an event, beside its text.
_EVENT_COST = 200
_LEFT_OUT = "\n[…]\n"
_ENDED = "\n[The live output ends here. The result will have the last lines.]\n"


class LiveOutput:
    """One call's."""

    def __init__(self, context: LoopContext, call: CallContext) -> None:
        self._context, self._call = context, call
        self._spent = 0
        self._running: RunningCall | None = None

    @property
    def pause(self) -> float:
        """How long to let output gather before the next event."""
        return (self._pace() or _PACES[-1]).seconds

    async def run(self, sandbox: Sandbox, command: str, directory: str, clock: Clock) -> Ran:
        return await sandbox.run(command, directory, clock, self._follow)

    async def keep(self, printed: str = "") -> None:
        """After an interrupt, logs what was printed. The call's result is then made from that."""
        with anyio.CancelScope(shield=True), suppress(ValueError, FuseError):
            if self._running:
                printed = redacted_output(self._running.result(), self._context.secrets)
            if printed:
                await self._emit(ToolOutput(self._call.id, printed, whole=True))

    async def publish(self, text: str) -> None:
        """Takes text that is redacted already, as a cut could split a secret."""
        if not text or not (pace := self._pace()):
            return
        if len(text) > pace.characters:
            last = text[-pace.characters :]
            text = _LEFT_OUT + (last.partition("\n")[2] or last)
        self._spent += len(text) + _EVENT_COST
        await self._emit(ToolOutput(self._call.id, text + ("" if self._pace() else _ENDED)))

    async def _emit(self, output: ToolOutput) -> None:
        await self._context.emit(Draft.of(output, self._call.node, self._call.turn))

    async def _follow(self, running: RunningCall) -> None:
        self._running = running
        if await running.ends_within(_QUICK_SECONDS):
            return
        text = OutputText(self._context.secrets)
        while self._pace() and (output := await running.read()):
            await self.publish(text.add(output))
            await running.ends_within(self.pause)
        if running.done.is_set():
            await self.publish(text.finish())

    def _pace(self) -> _Pace | None:
        return next((pace for pace in _PACES if self._spent < pace.until), None)
