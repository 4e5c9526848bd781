"""The loop store on PostgreSQL, where appending events takes one round trip."""

from collections.abc import Sequence

from fuse_daemon.core.events import Draft, Event
from fuse_daemon.services.store.base import Lease, Status
from fuse_daemon.services.store.database import encode
from fuse_daemon.services.store.loops import SqlStore, taken_over
from fuse_daemon.services.store.postgres import Postgres, Statement

# `held` is the fence: without its row nothing is added.
_APPEND = """
    held AS (
        UPDATE loops SET last_seq = last_seq + ?, updated = ts, status = coalesce(?, status)
        FROM receipt WHERE id = ? AND fence = ? AND holder = ? RETURNING id, last_seq, ts
    ), added AS (
        INSERT INTO events
        SELECT id, last_seq + place, ts, node_id, parent_id, depth, turn, kind, size, payload
        FROM held, (VALUES {}) AS new (place, node_id, parent_id, depth, turn, kind, size, payload)
    ) SELECT last_seq, ts FROM held
"""
_ROW = "(?::bigint, ?, ?, ?::integer, ?::integer, ?, ?::integer, ?)"
# The most events that the agent loop puts in one commit.
_MAX_PREPARED = 3
_APPENDED = """
    SELECT seq, ts FROM events JOIN receipt USING (ts) WHERE loop_id = ? AND payload = ?
    ORDER BY seq DESC LIMIT 1
"""


class PostgresStore(SqlStore):
    _database: Postgres

    async def append(
        self,
        lease: Lease,
        drafts: Sequence[Draft],
        *,
        status: Status | None = None,
        consumed: Sequence[int] = (),
    ) -> list[Event]:
        if consumed or not drafts:
            return await super().append(lease, drafts, status=status, consumed=consumed)
        # A place is counted from the last event's, which is 0.
        rows = [
            (place, draft.node.id, draft.node.parent_id, draft.node.depth, draft.turn, draft.kind)
            for place, draft in enumerate(drafts, 1 - len(drafts))
        ]
        payloads = [encode(draft.payload) for draft in drafts]
        values: list[object] = [len(drafts), status, lease.loop_id, lease.fence, self.instance]
        for row, payload in zip(rows, payloads, strict=True):
            values += *row, len(payload), payload
        sql = _APPEND.format(", ".join([_ROW] * len(rows)))
        found = await self._database.write_at_once(
            lease.loop_id,
            Statement(sql, values, f"append_{len(rows)}" if len(rows) <= _MAX_PREPARED else ""),
            lookup=Statement(_APPENDED, (lease.loop_id, payloads[-1])),
        )
        if not found:
            raise taken_over(lease)
        last_seq, ts = found[0]
        return [
            Event(last_seq + row[0], ts, *row[1:], draft.payload)
            for row, draft in zip(rows, drafts, strict=True)
        ]
