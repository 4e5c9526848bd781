"""Writes the audit log.

Invariant: a head is saved only after a flush that began after its record was committed.
"""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
from msgspec.structs import asdict

from fuse_daemon.core.events import Json, rfc3339
from fuse_daemon.services.audit import search
from fuse_daemon.services.audit.base import Announce, AuditQuery, DecisionEntry
from fuse_daemon.services.audit.chains import Chain, Head
from fuse_daemon.services.audit.records import COLUMNS, Signer, digest, is_authentic, parse, to_row
from fuse_daemon.services.store.base import Lease, StoreError
from fuse_daemon.services.store.database import Database, Session, encode, placeholders
from fuse_daemon.services.store.loops import update_fenced

# How long a record that nobody waits for may wait for a decision to take it to the disk.
_ANCHOR_SECONDS = 0.05


class SqlAuditLog:
    def __init__(self, database: Database, folder: Path) -> None:
        self.database = database
        self.folder = folder
        self._chain: Chain | None = None
        self._appending = anyio.Lock(fast_acquire=True)
        self._disk = ThreadPoolExecutor(1, "audit")
        # When the latest flush that succeeded began.
        self._flushed_at = 0.0
        self._anchor_timer: asyncio.TimerHandle | None = None

    async def record(
        self, lease: Lease, entry: DecisionEntry, announce: Announce | None = None
    ) -> int:
        content = asdict(entry)
        return await self.append_durably({"type": "decision", **content}, lease, announce)

    async def record_outcome(self, decision_seq: int, outcome: str, seconds: float) -> None:
        """Does not wait for the disk: nothing depends on it, and the next decision does wait."""
        content = {"decision": decision_seq, "outcome": outcome, "seconds": round(seconds, 6)}
        chain, _ = await self._append({"type": "outcome", **content})
        self._anchor_soon(chain)

    async def decisions(self, query: AuditQuery) -> list[Json]:
        return [found async for page in search.pages(self.database, query) for found in page]

    async def append_durably(
        self, content: Json, lease: Lease | None = None, announce: Announce | None = None
    ) -> int:
        chain, head = await self._append(content, lease, announce)
        flushed = self._disk.submit(self._flush, time.monotonic())
        signed = chain.sign(head)
        if not flushed.done():
            with anyio.CancelScope(shield=True):
                await asyncio.wrap_future(flushed)
        flushed.result()
        chain.save(signed)
        if not chain.lags:
            self._stop_timer()
        return head.seq

    async def aclose(self) -> None:
        if self._chain:
            self._anchor_in_background(self._chain)
        await anyio.to_thread.run_sync(self._disk.shutdown)
        if self._chain:
            self._chain.close()

    async def _append(
        self, content: Json, lease: Lease | None = None, announce: Announce | None = None
    ) -> tuple[Chain, Head]:
        async with self._appending:
            chain = self._chain = self._chain or await anyio.to_thread.run_sync(Chain, self.folder)
            # The last is the attempt that was committed.
            attempts: list[Head] = []

            def insert(session: Session) -> Json:
                attempts.append(insert_record(session, chain.signer, chain.head, content))
                return {"audit_seq": attempts[-1].seq}

            def insert_alone(session: Session) -> None:
                if lease:
                    update_fenced(session, self.database.instance, lease)
                insert(session)

            await (announce(insert) if announce else self.database.write(insert_alone))
            chain.head = attempts[-1]
            return chain, chain.head

    def _flush(self, committed_at: float) -> None:
        """One flush serves all that was committed before it began."""
        if committed_at >= self._flushed_at:
            began = time.monotonic()
            self.database.flush()
            self._flushed_at = began

    def _anchor_soon(self, chain: Chain) -> None:
        self._anchor_timer = self._anchor_timer or asyncio.get_running_loop().call_later(
            _ANCHOR_SECONDS, self._anchor_in_background, chain
        )

    def _anchor_in_background(self, chain: Chain) -> None:
        self._stop_timer()
        if chain.lags:
            self._disk.submit(self._anchor, chain, chain.head, time.monotonic())

    def _anchor(self, chain: Chain, head: Head, committed_at: float) -> None:
        try:
            self._flush(committed_at)
            chain.save(chain.sign(head))
        except StoreError as error:
            logging.getLogger("fuse").warning("could not save the audit log's head: %s", error)

    def _stop_timer(self) -> None:
        if self._anchor_timer:
            self._anchor_timer.cancel()
        self._anchor_timer = None


def insert_record(session: Session, signer: Signer, head: Head, content: Json) -> Head:
    session.exclude_other_writers()
    newest = session.rows("SELECT coalesce(max(seq), 0) FROM audit")[0][0]
    if newest > head.seq:
        head = _catch_up(session, head)
    # Going on from the head, not from what the table holds, keeps a cut-off end in evidence.
    seq = max(newest, head.seq) + 1
    link = {"prev_seq": head.seq, "prev": head.hash}
    record = signer.sign({"seq": seq, "ts": rfc3339(session.now), **content, **link})
    line = encode(record)
    row = to_row(record, line)
    session.rows(f"INSERT INTO audit ({COLUMNS}) VALUES ({placeholders(len(row))})", *row)
    return Head(signer.chain, seq, digest(line))


def _catch_up(session: Session, head: Head) -> Head:
    """Moves the head to this chain's last record, which a crash may have left beyond it."""
    sql = "SELECT record FROM audit WHERE seq > ? AND chain = ? ORDER BY seq DESC LIMIT 1"
    for (stored,) in session.rows(sql, head.seq, head.chain):
        record, line = parse(stored) or ({}, "")
        if record.get("chain") == head.chain and record["seq"] > head.seq and is_authentic(record):
            return Head(head.chain, record["seq"], digest(line))
    return head
