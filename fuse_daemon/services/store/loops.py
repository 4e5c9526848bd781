"""Loops, their leases, events and mail, on either database."""

import json
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import anyio
from anyio.lowlevel import checkpoint_if_cancelled
from msgspec.structs import astuple

from fuse_daemon.core.errors import BadRequest, NotFound
from fuse_daemon.core.events import Draft, Event, Json
from fuse_daemon.services.store.base import (
    JointWrite,
    Lease,
    LeaseLost,
    LoopRecord,
    Mail,
    Status,
    StoreError,
)
from fuse_daemon.services.store.database import Database, Row, Session, encode, placeholders
from fuse_daemon.services.store.groups import MAX_BYTES, Append, CommitGroups, Committed

READ_BYTES = 256 * 1024
READ_EVENTS = 500
_MAX_SEQ = 2**63 - 1
_LEASES_PER_STATEMENT = 500
_INSERT_EVENT = f"INSERT INTO events VALUES ({placeholders(10)})"
_LOOP = (
    "id, tenant, subject, workspace, title, model, interactive, options, status, created, updated,"
    " last_seq, holder"
)


def update_fenced(
    session: Session, instance: str, lease: Lease, changes: str = "fence = fence", *values: object
) -> int:
    """Locks the loop's row, so that no takeover comes before the commit. Returns `last_seq`.

    A lease that has run out still writes until another instance takes it.
    """
    found = session.rows(
        f"UPDATE loops SET {changes} WHERE id = ? AND fence = ? AND holder = ? RETURNING last_seq",
        *(*values, lease.loop_id, lease.fence, instance),
    )
    if not found:
        raise taken_over(lease)
    return int(found[0][0])


def taken_over(lease: Lease) -> LeaseLost:
    return LeaseLost(f"another instance has taken over loop {lease.loop_id}; attach to it again")


class SqlStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.instance = database.instance
        self._select = f"SELECT {_LOOP}, expires > {database.clock} FROM loops"
        self._groups = CommitGroups(self._append_together)

    async def create_loop(self, record: LoopRecord, ttl: float) -> Lease:
        def insert(session: Session) -> None:
            if not session.rows(
                f"INSERT INTO loops ({_LOOP}, fence, expires) VALUES ({placeholders(15)})"
                " ON CONFLICT DO NOTHING RETURNING id",
                *(record.id, record.tenant, record.subject, record.workspace, record.title),
                *(record.model, int(record.interactive), encode(record.options), record.status),
                *(session.now, session.now, 0, self.instance, 1, session.now + ttl),
            ):
                raise BadRequest(f"loop {record.id} exists already; use another id")

        await self._database.write(insert)
        return Lease(record.id, 1)

    async def get_loop(self, tenant: str, loop_id: str) -> LoopRecord | None:
        sql = f"{self._select} WHERE id = ? AND tenant = ?"
        found = await self._database.query(sql, loop_id, tenant)
        return self._record(found[0]) if found else None

    async def list_loops(
        self, tenant: str, subject: str, *, workspace: str = "", prefix: str = "", limit: int = 1000
    ) -> list[LoopRecord]:
        sql = (
            f"{self._select} WHERE tenant = ? AND subject = ? AND ? IN ('', workspace)"
            " AND substr(id, 1, ?) = ? ORDER BY updated DESC, id LIMIT ?"
        )
        values = (tenant, subject, workspace, len(prefix), prefix, limit)
        return await self._database.scan(
            lambda session: [self._record(row) for row in session.rows(sql, *values)]
        )

    async def count_held(self, tenant: str) -> int:
        held = await self._database.query(
            "SELECT holder, count(*) FROM loops WHERE tenant = ? AND holder <> ''"
            f" AND expires > {self._database.clock} GROUP BY holder",
            tenant,
        )
        return sum(count for holder, count in held if self._database.is_alive(holder))

    async def update_loop(
        self,
        lease: Lease,
        *,
        model: str,
        options: Json,
        title: str | None = None,
        workspace: str | None = None,
    ) -> None:
        changes = "model = ?, options = ?, title = coalesce(?, title), "
        changes += "workspace = coalesce(?, workspace)"
        values = (model, encode(options), title, workspace)
        await self._database.write(
            lambda session: update_fenced(session, self.instance, lease, changes, *values)
        )

    async def delete_loop(self, lease: Lease) -> None:
        def delete(session: Session) -> None:
            update_fenced(session, self.instance, lease)
            session.rows("DELETE FROM events WHERE loop_id = ?", lease.loop_id)
            session.rows("DELETE FROM mail WHERE loop_id = ?", lease.loop_id)
            session.rows("DELETE FROM loops WHERE id = ?", lease.loop_id)
            session.changed.add(lease.loop_id)

        await self._database.write(delete, slow=True)

    async def acquire(self, loop_id: str, ttl: float, last_seq: int | None = None) -> Lease | None:
        def take(session: Session) -> Lease | None:
            found = session.rows("SELECT holder, fence FROM loops WHERE id = ?", loop_id)
            if not found:
                return None
            holder, fence = found[0]
            free = not holder or not self._database.is_alive(holder)
            taken = session.rows(
                "UPDATE loops SET holder = ?, fence = fence + 1, expires = ?"
                " WHERE id = ? AND fence = ? AND (? OR expires <= ?)"
                " AND last_seq = coalesce(?, last_seq) RETURNING fence",
                *(self.instance, session.now + ttl, loop_id, fence, free, session.now, last_seq),
            )
            return Lease(loop_id, taken[0][0]) if taken else None

        return await self._database.write(take)

    async def renew(self, leases: Collection[Lease], ttl: float) -> set[str]:
        pairs = sorted((lease.loop_id, lease.fence) for lease in leases)

        def extend(session: Session) -> set[str]:
            lost = {loop_id for loop_id, _ in pairs}
            for start in range(0, len(pairs), _LEASES_PER_STATEMENT):
                batch = pairs[start : start + _LEASES_PER_STATEMENT]
                kept = session.rows(
                    "UPDATE loops SET expires = ?"
                    f" FROM (VALUES {', '.join(['(?, ?)'] * len(batch))}) AS mine"
                    " WHERE id = mine.column1 AND fence = mine.column2 AND holder = ? RETURNING id",
                    *(session.now + ttl, *(part for pair in batch for part in pair), self.instance),
                )
                lost.difference_update(loop_id for (loop_id,) in kept)
            return lost

        return await self._database.write(extend) if pairs else set()

    async def release(self, lease: Lease) -> None:
        def give_up(session: Session) -> None:
            session.rows(
                "UPDATE loops SET holder = '' WHERE id = ? AND fence = ? AND holder = ?",
                *(lease.loop_id, lease.fence, self.instance),
            )
            session.changed.add(lease.loop_id)

        await self._database.write(give_up)

    async def append(
        self,
        lease: Lease,
        drafts: Sequence[Draft],
        *,
        status: Status | None = None,
        consumed: Sequence[int] = (),
        joint: JointWrite | None = None,
    ) -> list[Event]:
        append = Append(lease, drafts, [encode(each.payload) for each in drafts], status, consumed)
        large = append.size > MAX_BYTES
        await checkpoint_if_cancelled()
        with anyio.CancelScope(shield=True):
            can_share = drafts and not (consumed or joint or large)
            events = await self._groups.join(append) if can_share else []
            if not events:
                # Alone, it waits for what kept it out of its group, or gets its own error.
                events = await self._database.write(
                    partial(self._insert, append, joint), slow=large
                )
        return events

    async def _append_together(self, appends: Sequence[Append]) -> Committed:
        def insert(session: Session) -> Committed:
            return {each.lease.loop_id: self._insert(each, None, session) for each in appends}

        try:
            return await self._database.write(insert)
        except Exception:
            if len(appends) == 1:
                raise
            # All of it was rolled back, and most of the loops may be blameless.
            return {}

    def _insert(self, append: Append, joint: JointWrite | None, session: Session) -> list[Event]:
        loop_id = append.lease.loop_id
        changes = "last_seq = last_seq + ?, updated = ?, status = coalesce(?, status)"
        values = (len(append.drafts), session.now, append.status)
        last_seq = update_fenced(session, self.instance, append.lease, changes, *values)
        if joint:
            append = append.with_fields(joint(session))
        events = append.numbered(last_seq, session.now)
        for event, payload in zip(events, append.payloads, strict=True):
            session.rows(_INSERT_EVENT, loop_id, *astuple(event)[:-1], len(payload), payload)
        for mail_id in append.consumed:
            session.rows("DELETE FROM mail WHERE loop_id = ? AND id = ?", loop_id, mail_id)
        session.changed.add(loop_id)
        return events

    async def read(
        self, loop_id: str, after: int, limit: int, *, skip_kinds: Collection[str] = ()
    ) -> list[Event]:
        wanted = "FROM events WHERE loop_id = ? AND seq > ?" + " AND kind <> ?" * len(skip_kinds)
        values = (loop_id, min(after, _MAX_SEQ), *skip_kinds)
        # The inner queries find where the page ends without loading a payload.
        rows = await self._database.query(
            f"SELECT seq, ts, node_id, parent_id, depth, turn, kind, payload {wanted} AND seq <= ("
            " SELECT max(seq) FROM (SELECT seq, sum(size) OVER (ORDER BY seq) - size AS ahead"
            f" FROM (SELECT seq, size {wanted} ORDER BY seq LIMIT ?) AS page) AS sized"
            " WHERE ahead < ?) ORDER BY seq",
            *(*values, *values, min(limit, READ_EVENTS), READ_BYTES),
        )
        return [
            Event(seq, ts, node_id, parent_id, depth, turn, kind, _decode(payload, loop_id))
            for seq, ts, node_id, parent_id, depth, turn, kind, payload in rows
        ]

    async def post(self, loop_id: str, kind: str, body: Json) -> None:
        def insert(session: Session) -> None:
            # The row's lock keeps mail in the order of its ids, and out of a deleted loop.
            if not session.rows("UPDATE loops SET fence = fence WHERE id = ? RETURNING 1", loop_id):
                raise NotFound(f"there is no loop {loop_id}; `fuse sessions` lists them")
            sql = "INSERT INTO mail (loop_id, kind, body) VALUES (?, ?, ?)"
            session.rows(sql, loop_id, kind, encode(body))
            session.changed.add(loop_id)

        await self._database.write(insert)

    async def mail_sizes(self, loop_id: str) -> list[int]:
        sql = "SELECT length(body) FROM mail WHERE loop_id = ?"
        return [size for (size,) in await self._database.query(sql, loop_id)]

    async def mail(self, loop_id: str, after: int = 0) -> list[Mail]:
        sql = "SELECT id, kind, body FROM mail WHERE loop_id = ? AND id > ? ORDER BY id"
        rows = await self._database.query(sql, loop_id, after)
        return [Mail(mail_id, kind, _decode(body, loop_id)) for mail_id, kind, body in rows]

    async def watch(self, changed: Callable[[str | None], None]) -> None:
        await self._database.watch(changed)

    def _record(self, row: Row) -> LoopRecord:
        *fields, holder, unexpired = row
        fields[6:8] = bool(fields[6]), _decode(fields[7], fields[0])
        live = holder and unexpired and self._database.is_alive(holder)
        fields.append(holder if live else "")
        return LoopRecord(*fields)


def _decode(text: str, loop_id: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise StoreError(
            f"the stored data of loop {loop_id} is damaged. Restore the store from a backup, "
            "or start a new loop."
        ) from None
