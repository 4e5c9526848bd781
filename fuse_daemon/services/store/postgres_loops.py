"""The loop store on PostgreSQL, where a group of appends takes one round trip."""

from collections.abc import Sequence

from fuse_daemon.services.store.database import encode, escape
from fuse_daemon.services.store.groups import Append, Committed
from fuse_daemon.services.store.loops import SqlStore
from fuse_daemon.services.store.postgres import Postgres, Statement, StatementRefused

# `held` is the fence: without its row nothing is added. A loop whose row is locked is left out, so
# that it cannot hold up the others. Without the ANY, the planner reads every loop to join them.
_APPEND = """
    free AS (
        SELECT wanted.* FROM json_to_recordset(?)
            AS wanted (id text, fence bigint, count integer, status text, events json),
        LATERAL (
            SELECT FROM loops WHERE id = wanted.id AND fence = wanted.fence AND holder = ?
            FOR NO KEY UPDATE SKIP LOCKED
        ) AS locked
    ), held AS (
        UPDATE loops SET last_seq = last_seq + count, updated = ts,
            status = coalesce(free.status, loops.status)
        FROM receipt, free WHERE loops.id = free.id AND loops.id = ANY (ARRAY(SELECT id FROM free))
        RETURNING loops.id, last_seq, ts, events
    ), added AS (
        INSERT INTO events
        SELECT id, last_seq + place, ts, node_id, parent_id, depth, turn, kind, size, payload
        FROM held, json_to_recordset(events) AS new (
            place bigint, node_id text, parent_id text, depth integer, turn integer, kind text,
            size integer, payload text
        )
    ) SELECT id, last_seq, ts FROM held
"""
_APPENDED = """
    SELECT id, seq, ts FROM json_to_recordset(?) AS wanted (id text, last text), LATERAL (
        SELECT seq, ts FROM events JOIN receipt USING (ts) WHERE loop_id = id AND payload = last
        ORDER BY seq DESC LIMIT 1
    ) AS found
"""


class PostgresStore(SqlStore):
    _database: Postgres

    async def _append_together(self, appends: Sequence[Append]) -> Committed:
        by_loop = {append.lease.loop_id: append for append in appends}

        def lookup() -> Statement:
            lasts = [
                {"id": escape(key), "last": each.payloads[-1]} for key, each in by_loop.items()
            ]
            return Statement(_APPENDED, [encode(lasts)])

        statement = Statement(_APPEND, [encode([*map(_as_json, appends)]), self.instance])
        try:
            found = await self._database.write_at_once(by_loop, "append", statement, lookup)
        except StatementRefused:
            return {}
        return {key: by_loop[key].numbered(int(seq), float(ts)) for key, seq, ts in found}


def _as_json(append: Append) -> object:
    # A place is counted from the last event's, which is 0.
    places = range(1 - len(append.drafts), 1)
    events = [
        {
            "place": place,
            "node_id": escape(draft.node.id),
            "parent_id": escape(draft.node.parent_id),
            "depth": draft.node.depth,
            "turn": draft.turn,
            "kind": escape(draft.kind),
            "size": len(payload),
            "payload": payload,
        }
        for place, draft, payload in zip(places, append.drafts, append.payloads, strict=True)
    ]
    lease = append.lease
    loop = {"id": escape(lease.loop_id), "fence": lease.fence, "status": append.status}
    return loop | {"count": len(events), "events": events}
