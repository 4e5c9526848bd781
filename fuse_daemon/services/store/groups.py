"""Gathers the appends of several loops, so that they share one commit.

Nobody waits for company: a group holds only what arrived before the previous one had ended.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from fuse_daemon.core.events import Draft, Event, Json
from fuse_daemon.services.store.base import Lease, Status, StoreError
from fuse_daemon.services.store.database import encode

MAX_BYTES = 256 * 1024
_MAX_LOOPS = 100
# A slow group, as on a new or dead connection, holds up the next one no longer than this.
_PATIENCE_SECONDS = 0.02


class Append(Struct, frozen=True):
    """One call of `Store.append`."""

    lease: Lease
    drafts: Sequence[Draft]
    # Each draft's payload, encoded.
    payloads: Sequence[str]
    status: Status | None
    consumed: Sequence[int]

    @property
    def size(self) -> int:
        return sum(map(len, self.payloads))

    def with_fields(self, fields: Json) -> "Append":
        drafts = [replace(draft, payload=draft.payload | fields) for draft in self.drafts]
        return replace(self, drafts=drafts, payloads=[encode(draft.payload) for draft in drafts])

    def numbered(self, last_seq: int, ts: float) -> list[Event]:
        return [
            Event(seq, ts, d.node.id, d.node.parent_id, d.node.depth, d.turn, d.kind, d.payload)
            for seq, d in enumerate(self.drafts, last_seq - len(self.drafts) + 1)
        ]


# The committed events by loop. For a loop that is missing, nothing was written.
Committed = dict[str, list[Event]]
Commit = Callable[[Sequence[Append]], Awaitable[Committed]]


class _Group:
    """The first loop in it leads: it makes the commit, and the others wait for the outcome."""

    def __init__(self, first: Append) -> None:
        self.ended = asyncio.Event()
        self._appends = {first.lease.loop_id: first}
        self._size, self._begun = first.size, False
        self._outcome: Committed | Exception | None = None

    def admits(self, append: Append) -> bool:
        has_room = len(self._appends) < _MAX_LOOPS and self._size + append.size <= MAX_BYTES
        return not self._begun and has_room and append.lease.loop_id not in self._appends

    async def lead(self, commit: Commit, earlier: "_Group | None") -> Committed:
        try:
            if earlier:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_PATIENCE_SECONDS):
                        await earlier.ended.wait()
            else:
                # Loops that are ready to run get to join.
                await asyncio.sleep(0)
            self._begun = True
            self._outcome = await commit(list(self._appends.values()))
            return self._outcome
        except Exception as error:
            self._outcome = error
            raise
        finally:
            self.ended.set()

    async def join(self, append: Append) -> Committed:
        self._appends[append.lease.loop_id] = append
        self._size += append.size
        await self.ended.wait()
        if self._outcome is None:
            raise StoreError("The last write was interrupted, and may or may not have been stored.")
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome


class CommitGroups:
    def __init__(self, commit: Commit) -> None:
        """What `commit` raises reaches each loop in the group, so it must not be one loop's own."""
        self._commit = commit
        self._newest: _Group | None = None
        self._last_loop = ""

    async def join(self, append: Append) -> list[Event]:
        """Returns the committed events, or none if the group left this append out.

        The caller must not be cancelled meanwhile, as the group would still commit its events.
        """
        loop_id = append.lease.loop_id
        again, self._last_loop = loop_id == self._last_loop, loop_id
        earlier = self._newest if self._newest and not self._newest.ended.is_set() else None
        if earlier and earlier.admits(append):
            committed = await earlier.join(append)
        elif again and not earlier:
            # One loop at work has nobody to share with.
            committed = await self._commit([append])
        else:
            self._newest = _Group(append)
            committed = await self._newest.lead(self._commit, earlier)
        return committed.get(loop_id, [])
