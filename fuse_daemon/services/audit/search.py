"""Finds decisions, a page at a time."""

import json
from collections.abc import AsyncIterator
from datetime import datetime
from functools import partial

from fuse_daemon.core.errors import BadRequest
from fuse_daemon.core.events import Json
from fuse_daemon.services.audit.base import AuditQuery
from fuse_daemon.services.audit.records import INDEXED_CHARACTERS
from fuse_daemon.services.store.base import StoreError
from fuse_daemon.services.store.database import Database, Session

PAGE = 200
_DECISION_FIELDS = {"seq": int, "tool": str, "args": dict, "place": dict, "verdict": str}
_SELECT = (
    "SELECT seq, record, (SELECT max(later.record) FROM audit AS later"
    " WHERE later.decision = audit.seq) FROM audit"
)


async def pages(database: Database, query: AuditQuery) -> AsyncIterator[list[Json]]:
    """Yields decisions, oldest first. Those made after the search began are left out."""
    where, values = _conditions(query)

    def bounds(session: Session) -> tuple[int, int]:
        last = session.rows("SELECT coalesce(max(seq), 0) FROM audit")[0][0]
        if query.limit is None:
            return 0, last
        sql = f"SELECT seq FROM audit WHERE {where} AND seq <= ? ORDER BY seq DESC LIMIT ?"
        first = session.rows(f"SELECT min(seq) FROM ({sql}) AS latest", *values, last, query.limit)
        return (last if first[0][0] is None else first[0][0] - 1), last

    def page(after: int, last: int, session: Session) -> tuple[int, list[Json]]:
        sql = f"{_SELECT} WHERE {where} AND seq > ? AND seq <= ? ORDER BY seq LIMIT {PAGE}"
        rows = session.rows(sql, *values, after, last)
        found = [_with_outcome(*row) for row in rows]
        # The columns hold only the start of a long name, and one principal must not see another's.
        found = [record for record in found if _names(query).items() <= record.items()]
        return (rows[-1][0] if len(rows) == PAGE else last), found

    after, last = await database.scan(bounds)
    while after < last:
        after, found = await database.scan(partial(page, after, last))
        yield found


async def find(database: Database, seq: int) -> Json | None:
    rows = await database.query(f"{_SELECT} WHERE seq = ?", seq)
    return _with_outcome(*rows[0]) if rows else None


async def complete_loop_id(database: Database, start: str) -> str:
    sql = "SELECT min(loop_id) FROM audit WHERE loop_id {} ?"
    [(first,)] = await database.query(sql.format(">="), start)
    if first == start or not (first or "").startswith(start):
        return start
    [(second,)] = await database.query(sql.format(">"), first)
    if (second or "").startswith(start):
        raise BadRequest(f"several loops start with {start}; give more of the id")
    return str(first)


def _names(query: AuditQuery) -> dict[str, str]:
    columns = ("loop_id", "tenant", "subject", "tool", "verdict")
    return {column: getattr(query, column) for column in columns if getattr(query, column)}


def _conditions(query: AuditQuery) -> tuple[str, list[object]]:
    tests: dict[str, object] = {
        f"{column} = ?": value[:INDEXED_CHARACTERS] for column, value in _names(query).items()
    }
    for test, moment in (("ts >= ?", query.since), ("ts < ?", query.until)):
        if moment is not None:
            tests[test] = moment
    return " AND ".join(["decision IS NULL AND pruned IS NULL", *tests]), list(tests.values())


def _with_outcome(seq: int, line: str, outcome_line: str | None) -> Json:
    try:
        record: Json = {**json.loads(line)}
        datetime.fromisoformat(record["ts"])
        if record["type"] == "decision" and not all(
            isinstance(record[name], kind) for name, kind in _DECISION_FIELDS.items()
        ):
            raise TypeError
        if outcome_line:
            outcome = json.loads(outcome_line)
            record |= {"outcome": outcome["outcome"], "seconds": outcome["seconds"]}
    except (KeyError, TypeError, ValueError):
        raise StoreError(f"audit record {seq} is damaged; run `fuse audit verify`") from None
    return record
