"""Writes a loop's events. Nobody sees an event before it is redacted and committed."""

from collections.abc import AsyncIterator, Callable, Sequence

import anyio

from fuse_daemon.core.events import Draft, Event
from fuse_daemon.core.payloads import ModelDelta, ToolReturned, UserInput
from fuse_daemon.core.redaction import redact_event
from fuse_daemon.core.secrets import REDACTED, Secrets
from fuse_daemon.engine.hosting.feed import Feeds
from fuse_daemon.engine.hosting.state import LoopState
from fuse_daemon.engine.telemetry_hooks import TelemetryHooks
from fuse_daemon.services.store.base import JointWrite, Lease, Status, Store

_PAGE = 512


async def read_log(store: Store, loop_id: str, after: int = 0) -> AsyncIterator[Event]:
    """Yields a loop's events without the streamed text, which `model.call.end` repeats."""
    while events := await store.read(loop_id, after, _PAGE, skip_kinds=(ModelDelta.kind,)):
        for event in events:
            yield event
        after = events[-1].seq
        await anyio.lowlevel.checkpoint()


class Journal:
    def __init__(
        self, store: Store, lease: Lease, secrets: Secrets, feeds: Feeds, telemetry: TelemetryHooks
    ) -> None:
        self.lease = lease
        self.state = LoopState()
        self.listeners: list[Callable[[Event], None]] = []
        self._store, self._secrets, self._feeds, self.telemetry = store, secrets, feeds, telemetry
        self._writing = anyio.Lock(fast_acquire=True)

    def is_observed(self) -> bool:
        return self._feeds.get(self.lease.loop_id) is not None

    async def replay(self) -> None:
        with self.telemetry.storing(self.lease.loop_id, "replay"):
            async for event in read_log(self._store, self.lease.loop_id):
                self._apply(event)
                match event.data:
                    case ToolReturned(result=text) | UserInput(content=text) if REDACTED in text:
                        self._secrets.marker_in_use = True

    async def emit(
        self,
        *drafts: Draft,
        status: Status | None = None,
        consumed: Sequence[int] = (),
        joint: JointWrite | None = None,
    ) -> None:
        loop_id = self.lease.loop_id
        async with self._writing:
            clean = [self.state.with_totals(redact_event(self._secrets, d)) for d in drafts]
            # The store lets no cancellation in between its commit and its return. A commit that
            # the state missed would be a call without a result, or with two.
            with self.telemetry.storing(loop_id, "append"):
                events = await self._store.append(
                    self.lease, clean, status=status, consumed=consumed, joint=joint
                )
            for event in events:
                self._apply(event)
                self.telemetry.event(loop_id, event)
            if events and (feed := self._feeds.get(loop_id)):
                feed.publish(events)

    def _apply(self, event: Event) -> None:
        self.state.apply(event)
        if event.kind != ModelDelta.kind:
            for listener in self.listeners:
                listener(event)
