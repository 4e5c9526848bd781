"""Rewinds and forks of a conversation. The log only grows: a rewind is one more event."""

from collections.abc import Callable, Iterable, Sequence

import anyio
from msgspec.structs import replace

from fuse_daemon.core.errors import Unavailable
from fuse_daemon.core.events import ROOT, Draft, Event
from fuse_daemon.core.flow_payloads import FlowMarked
from fuse_daemon.core.payloads import (
    LoopFinished,
    LoopParked,
    Payload,
)
from fuse_daemon.core.rewind_payloads import ConversationForked, ConversationRewound
from fuse_daemon.engine.agent.history import History
from fuse_daemon.engine.hosting.journal import read_log
from fuse_daemon.engine.hosting.state import LoopState
from fuse_daemon.services.store.base import Lease, LoopRecord, Status, Store

# The kind of mail that asks a loop's holder to log an event.
AMEND = "amend"
_LEASE_SECONDS = 60
_POLL_SECONDS = 0.02
_PAGE = 256


def lasting(rewinds: Iterable[tuple[int, int]]) -> Callable[[int], bool]:
    """Whether an event is still part of the conversation, given each rewind's seq and `to_seq`.

    Going back to before a rewind takes that rewind back.
    """
    gaps: list[range] = []
    for seq, to_seq in sorted(rewinds, reverse=True):
        if not gaps or seq < gaps[-1].start:
            gaps.append(range(to_seq, seq + 1))
    return lambda seq: not any(seq in gap for gap in gaps)


def surviving(events: Sequence[Event]) -> list[Event]:
    """A whole log, without what rewinds have taken out of the conversation."""
    lasts = lasting(
        (e.seq, e.data.to_seq) for e in events if isinstance(e.data, ConversationRewound)
    )
    return [event for event in events if lasts(event.seq)]


async def refold(history: History, store: Store, loop_id: str) -> None:
    """Reads the history again if it was rewound, since a compaction drops messages from memory."""
    if history.rewinds:
        lasts = lasting(history.rewinds)
        history.clear()
        async for event in read_log(store, loop_id):
            if event.depth == 0 and lasts(event.seq):
                history.apply(event)


async def amend(
    store: Store, record: LoopRecord, data: Payload, posted: Callable[[], None]
) -> None:
    """Logs an event of an idle loop, from any process. It needs no config or model.

    A holder gets it as mail, and drops it if the loop has started to work meanwhile.
    """
    draft, sent = Draft.of(data), False
    with anyio.move_on_after(_LEASE_SECONDS):
        while True:
            lease = await store.acquire(record.id, _LEASE_SECONDS)
            try:
                waiting = [mail.id for mail in await store.mail(record.id) if mail.kind == AMEND]
                if sent and not waiting:
                    return
                if lease:
                    now = await store.get_loop(record.tenant, record.id) or record
                    await _conclude(store, lease, data, now.status == "parked", waiting)
                    return
            finally:
                if lease:
                    await _release(store, lease)
                    posted()
            if not sent:
                await store.post(record.id, AMEND, {"kind": draft.kind, "payload": draft.payload})
                sent = True
                posted()
            await anyio.sleep(_POLL_SECONDS)
    raise Unavailable("The process that holds this conversation does not answer. Try again.")


async def fork(store: Store, parent: LoopRecord, fork_id: str, data: ConversationForked) -> None:
    """Copies the start of a log, with the same seqs. An interrupted copy goes on where it was."""
    existing = await store.get_loop(parent.tenant, fork_id)
    if existing and existing.last_seq >= data.at_seq:
        return
    options = {name: value for name, value in parent.options.items() if name != "mode"}
    new = replace(parent, id=fork_id, options=options, status="done")
    lease = await (
        store.acquire(fork_id, _LEASE_SECONDS)
        if existing
        else store.create_loop(new, _LEASE_SECONDS)
    )
    if lease is None:
        raise Unavailable(f"Another process holds the new conversation {fork_id}. Try again.")
    try:
        copied = existing.last_seq if existing else 0
        while events := await store.read(parent.id, copied, min(_PAGE, data.at_seq - 1 - copied)):
            await store.append(lease, [Draft(e.kind, e.payload, e.node, e.turn) for e in events])
            copied = events[-1].seq
        # A later mark comes along, as the files may hold the text that the fork leaves behind.
        marks = [
            e.data async for e in read_log(store, parent.id, copied) if e.kind == FlowMarked.kind
        ]
        await _conclude(store, lease, data, parked=False, before=marks)
    finally:
        await _release(store, lease)


async def _conclude(
    store: Store,
    lease: Lease,
    data: Payload,
    parked: bool,
    consumed: Sequence[int] = (),
    before: Sequence[Payload] = (),
) -> None:
    """Observers take the end of a request for the end of the news, so one follows the event."""
    state, turn = LoopState(), 0
    async for event in read_log(store, lease.loop_id):
        state.apply(event)
        turn = turn if event.depth else max(turn, event.turn)
    end = LoopParked(turn, "", "done") if parked else LoopFinished("done", "")
    status: Status = "parked" if parked else "done"
    drafts = [*state.loose_ends(), *(Draft.of(each, ROOT, turn) for each in (*before, data, end))]
    await store.append(lease, drafts, status=status, consumed=consumed)


async def _release(store: Store, lease: Lease) -> None:
    with anyio.CancelScope(shield=True):
        await store.release(lease)
