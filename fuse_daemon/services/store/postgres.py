"""The database that many instances share. Transactions run in threads.

A broken connection is retried. Every write leaves a numbered receipt, so a retry learns whether a
commit whose reply was lost took effect, and never repeats it.
"""

import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager, suppress

import anyio
import psycopg
from msgspec import Struct, field

from fuse_daemon.services.store import schema
from fuse_daemon.services.store.database import Row, Session, T, placeholders
from fuse_daemon.services.store.dsn import Dsn
from fuse_daemon.services.store.postgres_session import PostgresSession, hear_notices

RETRY_SECONDS = 20.0
_CONNECTIONS = 8
_CHANNEL = "fuse"
# An advisory lock; the first four bytes spell "fuse".
_SCHEMA_LOCK = 0x66757365_00000001
_SETTINGS = """
    SET search_path = fuse; SET synchronous_commit = on; SET statement_timeout = '60s';
    SET default_transaction_isolation = 'read committed'; SET extra_float_digits = 3; SET jit = off;
    -- Until a table is analyzed, the planner would sort the rest of a log for each page of it.
    SET enable_bitmapscan = off; SET enable_seqscan = off;
    -- A suspended instance would else keep its locks, and so block its own takeover.
    SET idle_in_transaction_session_timeout = '2s'
"""
_RECEIPT = """
    INSERT INTO receipts VALUES (?, ?, now()) ON CONFLICT (writer) DO UPDATE
    SET number = excluded.number, written = now() WHERE receipts.number < excluded.number
    RETURNING date_part('epoch', written) AS ts
"""
_BOOTSTRAP = """
    CREATE TABLE format (version INTEGER NOT NULL); INSERT INTO format VALUES (0);
    CREATE TABLE receipts (writer TEXT PRIMARY KEY, number BIGINT, written TIMESTAMPTZ)
"""


class Statement(Struct, frozen=True):
    sql: str
    values: Sequence[object]


class StatementRefused(Exception):
    """The server refused the statement, and nothing of it was written."""


class _PooledConnection(Struct):
    """Serves one call at a time."""

    name: str
    connection: psycopg.Connection[Row] | None = None
    writes: int = 0
    in_doubt: bool = False
    prepared: set[str] = field(default_factory=set)

    @property
    def is_aborted(self) -> bool:
        """Whether the server has said that the open transaction failed."""
        status = self.connection.pgconn.transaction_status if self.connection else None
        return status == psycopg.pq.TransactionStatus.INERROR

    def disconnect(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = None
        self.prepared.clear()


class Postgres:
    clock = "date_part('epoch', clock_timestamp())"
    shared = True

    def __init__(self, dsn: str, instance: str) -> None:
        self.instance = instance
        self._dsn = Dsn(dsn)
        self.name = self._dsn.name
        self._idle = [_PooledConnection(f"{instance}-{number}") for number in range(_CONNECTIONS)]
        self._free = anyio.Semaphore(_CONNECTIONS, fast_acquire=True)
        self._threads = anyio.CapacityLimiter(_CONNECTIONS)

    async def open(self) -> None:
        await self._run(lambda _slot, session: self._migrate(session), patience=0)

    def close(self) -> None:
        for slot in self._idle:
            slot.disconnect()

    async def write(self, work: Callable[[Session], T], *, slow: bool = False) -> T:
        result: T
        changed: Collection[str] = ()

        def transact(slot: _PooledConnection, session: Session) -> T:
            nonlocal result, changed
            slot.writes += not slot.in_doubt
            # This waits for the attempt in doubt, if the server still works on it.
            if fresh := session.rows(f"BEGIN; {_RECEIPT}", slot.name, slot.writes):
                slot.in_doubt = False
                session.now = fresh[0][0]
                result = work(session)
                changed = session.changed
            slot.in_doubt = True
            session.rows(_commit_and_announce(changed), *self._notices(changed))
            return result

        return await self._run(transact, RETRY_SECONDS)

    async def write_at_once(
        self,
        changed: Collection[str],
        name: str,
        statement: Statement,
        lookup: Callable[[], Statement],
    ) -> list[Row]:
        """One round trip. The statement goes on from `WITH receipt AS (...),`.

        It must join `receipt`, which is empty if an earlier attempt took effect. Then `lookup`
        gives that attempt's rows, from a `receipt` with the same `ts`. Each connection plans the
        statement once, so a `name` must always come with the same text. Do not cancel it.
        """
        count = len(statement.values) + 2
        script = f"BEGIN; EXECUTE {name} ({placeholders(count)}); {_commit_and_announce(changed)}"

        def attempt(slot: _PooledConnection) -> tuple[object, ...]:
            slot.writes += not slot.in_doubt
            slot.in_doubt = True
            return slot.name, slot.writes, *statement.values, *self._notices(changed)

        def transact(slot: _PooledConnection, session: Session) -> list[Row]:
            if name not in slot.prepared:
                whole = f"WITH receipt AS ({_RECEIPT}), {statement.sql}"
                numbers = (f"${number + 1}" for number in range(count))
                session.rows(f"PREPARE {name} AS {whole.replace('?', '{}').format(*numbers)}")
                slot.prepared.add(name)
            again = slot.in_doubt
            try:
                found = session.rows(script, *attempt(slot))
            except psycopg.Error as error:
                # An earlier attempt may have been committed, unless the values are at fault.
                invalid = isinstance(error, psycopg.DataError | psycopg.IntegrityError)
                if slot.is_aborted and (invalid or not again):
                    raise StatementRefused from None
                raise
            if found or not again:
                return found
            earlier = lookup()
            return session.rows(
                "WITH receipt AS (SELECT date_part('epoch', written) AS ts FROM receipts"
                f" WHERE writer = ?) {earlier.sql}",
                *(slot.name, *earlier.values),
            )

        deadline = time.monotonic() + RETRY_SECONDS
        async with self._slot() as slot:
            if slot.connection and name in slot.prepared:
                # A hop to a thread costs more than the statement. A broken link is retried there.
                try:
                    session = PostgresSession(slot.connection)
                    return await session.rows_without_thread(script, *attempt(slot))
                except psycopg.Error:
                    aborted = slot.is_aborted
                    slot.disconnect()
                    if aborted:
                        raise StatementRefused from None
                except BaseException:
                    slot.disconnect()
                    raise
            return await self._in_thread(slot, transact, deadline)

    async def query(self, sql: str, *values: object) -> list[Row]:
        return await self.scan(lambda session: session.rows(sql, *values))

    async def scan(self, work: Callable[[Session], T]) -> T:
        return await self._run(lambda _slot, session: work(session), RETRY_SECONDS)

    def flush(self) -> None:
        """Does nothing, as each commit has already waited for the server's disk."""

    def is_alive(self, instance: str) -> bool:
        return True

    async def watch(self, changed: Callable[[str | None], None]) -> None:
        def heard(notice: str) -> None:
            instance, _, loop_id = notice.partition(" ")
            if instance != self.instance:
                changed(loop_id)

        while True:
            with suppress(psycopg.Error):
                listener = await psycopg.AsyncConnection.connect(self._dsn.secret, autocommit=True)
                try:
                    await listener.execute(f"LISTEN {_CHANNEL}")
                    changed(None)
                    await hear_notices(listener.pgconn, heard)
                finally:
                    await listener.close()
            await anyio.sleep(0.25)

    def _notices(self, changed: Collection[str]) -> list[str]:
        return [f"{self.instance} {loop_id}" for loop_id in changed]

    async def _run(self, action: Callable[[_PooledConnection, Session], T], patience: float) -> T:
        # Counted from now, so that calls which queue during an outage fail together.
        deadline = time.monotonic() + patience
        async with self._slot() as slot:
            return await self._in_thread(slot, action, deadline)

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[_PooledConnection]:
        async with self._free:
            slot = self._idle.pop()
            try:
                yield slot
            finally:
                slot.in_doubt = False
                self._idle.append(slot)

    async def _in_thread(
        self,
        slot: _PooledConnection,
        action: Callable[[_PooledConnection, Session], T],
        deadline: float,
    ) -> T:
        return await anyio.to_thread.run_sync(
            self._persist, slot, action, deadline, limiter=self._threads
        )

    def _persist(
        self,
        slot: _PooledConnection,
        action: Callable[[_PooledConnection, Session], T],
        deadline: float,
    ) -> T:
        while True:
            # The deadline passes while a process is suspended; it still gets one new connection.
            reused = slot.connection is not None
            try:
                return self._attempt(slot, action)
            except psycopg.Error as error:
                broken = slot.connection is None or slot.connection.closed
                transient = broken or isinstance(error, psycopg.errors.DeadlockDetected)
                slot.disconnect()
                if not transient or (time.monotonic() >= deadline and not reused):
                    raise self._dsn.explain(error, in_doubt=slot.in_doubt) from None
            if not slot.in_doubt:
                anyio.from_thread.check_cancelled()
            time.sleep(0 if reused else 0.1)

    def _attempt(
        self, slot: _PooledConnection, action: Callable[[_PooledConnection, Session], T]
    ) -> T:
        if slot.connection is None:
            slot.connection = psycopg.connect(
                self._dsn.secret, autocommit=True, prepare_threshold=None
            )
            slot.connection.execute(_SETTINGS)
        try:
            return action(slot, PostgresSession(slot.connection))
        except psycopg.Error:
            raise
        except BaseException:
            slot.connection.rollback()
            raise

    def _migrate(self, session: Session) -> None:
        session.rows("BEGIN; SET LOCAL statement_timeout = 0")
        session.rows("SELECT pg_advisory_xact_lock(?)", _SCHEMA_LOCK)
        # Not IF NOT EXISTS, which needs the right to create even when nothing is missing.
        if not session.rows("SELECT 1 FROM pg_namespace WHERE nspname = 'fuse'"):
            session.rows("CREATE SCHEMA fuse")
        if not session.rows(
            "SELECT 1 FROM pg_tables WHERE (schemaname, tablename) = ('fuse', 'format')"
        ):
            session.rows(_BOOTSTRAP)
        version = session.rows("SELECT version FROM format")[0][0]
        if not schema.is_current(version, "the PostgreSQL database in FUSE_PG_DSN"):
            version = schema.migrate(
                session, version, integer="BIGINT", serial="BIGSERIAL PRIMARY KEY"
            )
            session.rows("UPDATE format SET version = ?", version)
        session.rows("DELETE FROM receipts WHERE written < now() - interval '7 days'; COMMIT")


def _commit_and_announce(changed: Collection[str]) -> str:
    # Inside the transaction, NOTIFY would make all commits take turns at the disk.
    return "COMMIT" + f"; NOTIFY {_CHANNEL}, ?" * len(changed)
