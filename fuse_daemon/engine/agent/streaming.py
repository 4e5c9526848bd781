"""Turns a model's progress into events: the first text at once, then a few commits a second."""

import anyio

from fuse_daemon.core.events import Draft, Emit, Node
from fuse_daemon.core.payloads import ModelDelta, ModelRetry, Notice
from fuse_daemon.core.secrets import Secrets

_INTERVAL = 0.04


class DeltaPublisher:
    def __init__(self, emit: Emit, secrets: Secrets, node: Node, turn: int) -> None:
        self._emit, self._secrets, self._node, self._turn = emit, secrets, node, turn
        self._pending = ""
        self._arrived = anyio.Event()

    async def text(self, delta: str) -> None:
        self._pending += delta
        self._arrived.set()

    async def notice(self, text: str) -> None:
        await self._emit(Draft.of(Notice(text), self._node, self._turn))

    async def retry(self, reason: str, wait_seconds: float, outcome: str) -> None:
        self._pending = ""
        retry = ModelRetry(reason, wait_seconds, outcome)
        await self._emit(Draft.of(retry, self._node, self._turn))

    async def publish(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived = anyio.Event()
            # The reply may end meanwhile, and the text taken from `_pending` must not be lost.
            with anyio.CancelScope(shield=True):
                await self.flush()
            await anyio.sleep(_INTERVAL)

    async def flush(self) -> None:
        # A secret that is split over two events would get past redaction.
        text = self._secrets.redact(self._pending)
        ready = self._secrets.safe_length(text)
        self._pending = text[ready:]
        if ready:
            await self._emit(self._delta(text[:ready]))

    def rest(self) -> list[Draft]:
        return [self._delta(self._pending)] if self._pending else []

    def _delta(self, text: str) -> Draft:
        return Draft.of(ModelDelta(text), self._node, self._turn)
