"""Turns a model's progress into events: the first text at once, then a few commits a second."""

import anyio
from msgspec import Struct

from fuse_daemon.core.events import Draft, Emit, Node
from fuse_daemon.core.payloads import ModelDelta, ModelRetry, Notice
from fuse_daemon.core.secrets import Secrets

_INTERVAL = 0.04


class DeltaPublisher:
    def __init__(self, emit: Emit, secrets: Secrets, node: Node, turn: int) -> None:
        self._emit, self._secrets, self._node, self._turn = emit, secrets, node, turn
        self._text = self._thinking = ""
        self._arrived = anyio.Event()

    async def text(self, delta: str) -> None:
        self._text += delta
        self._arrived.set()

    async def thinking(self, delta: str) -> None:
        self._thinking += delta
        self._arrived.set()

    async def notice(self, text: str) -> None:
        await self._emit(Draft.of(Notice(text), self._node, self._turn))

    async def retry(self, reason: str, wait_seconds: float, outcome: str) -> None:
        self._text = self._thinking = ""
        retry = ModelRetry(reason, wait_seconds, outcome)
        await self._emit(Draft.of(retry, self._node, self._turn))

    async def publish(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived = anyio.Event()
            # The reply may end meanwhile, and the text that `flush` has taken must not be lost.
            with anyio.CancelScope(shield=True):
                await self.flush()
            await anyio.sleep(_INTERVAL)

    async def flush(self) -> None:
        text, self._text = self._split(self._text)
        thinking, self._thinking = self._split(self._thinking)
        if drafts := self._delta(text, thinking):
            await self._emit(*drafts)

    def rest(self) -> list[Draft]:
        return self._delta(self._text, self._thinking)

    def _split(self, pending: str) -> tuple[str, str]:
        """Holds back what may be the start of a secret, which redaction would miss in two parts."""
        text = self._secrets.redact(pending)
        ready = self._secrets.safe_length(text)
        return text[:ready], text[ready:]

    def _delta(self, text: str, thinking: str) -> list[Draft]:
        delta = ModelDelta(text, thinking)
        return [Draft.of(delta, self._node, self._turn)] if text or thinking else []


class SummaryProgress(Struct, frozen=True):
    """Shows the waits of a call for a summary, but not its text."""

    emit: Emit
    node: Node
    turn: int

    async def text(self, delta: str) -> None: ...

    async def thinking(self, delta: str) -> None: ...

    async def notice(self, text: str) -> None:
        await self.emit(Draft.of(Notice(text), self.node, self.turn))

    async def retry(self, reason: str, wait_seconds: float, outcome: str) -> None:
        await self.notice(f"{reason} Asking for the summary again in {max(wait_seconds, 1):.0f}s.")
