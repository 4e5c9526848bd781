"""Statements on one PostgreSQL connection."""

import asyncio
from collections.abc import Callable, Sequence

import anyio
import psycopg
from psycopg.pq import Escaping, ExecStatus
from psycopg.pq.abc import PGconn, PGresult

from fuse_daemon.services.store.database import Row, Session, escape, unescape

# An advisory lock; the first four bytes spell "fuse".
_WRITERS_LOCK = 0x66757365_00000002


class PostgresSession(Session):
    def __init__(self, connection: psycopg.Connection[Row]) -> None:
        super().__init__()
        self._connection = connection

    def _execute(self, sql: str, values: Sequence[object]) -> list[Row]:
        """Returns the rows of all its statements.

        This cursor sends one message. Between the several messages of the default one, the server
        would wait for a suspended instance with no timeout.
        """
        cursor = psycopg.ClientCursor(self._connection)
        cursor.execute(sql.replace("?", "%s"), values)
        rows: list[Row] = []
        while True:
            if cursor.rownumber is not None:
                rows += cursor.fetchall()
            if not cursor.nextset():
                return rows

    def exclude_other_writers(self) -> None:
        self.rows("SELECT pg_advisory_xact_lock(?)", _WRITERS_LOCK)

    async def rows_without_thread(self, sql: str, *values: object) -> list[Row]:
        """Like `rows`, but each value comes as text. After an error, close the connection."""
        link = self._connection.pgconn
        quote = Escaping(link).escape_literal
        literals = tuple(quote(str(escape(value)).encode()) for value in values)
        link.send_query(sql.replace("?", "%s").encode() % literals)
        while link.flush():
            await anyio.wait_writable(link.socket)
        rows: list[Row] = []
        failure = None
        while True:
            while link.is_busy():
                await anyio.wait_readable(link.socket)
                link.consume_input()
            if (result := link.get_result()) is None:
                break
            if result.status == ExecStatus.TUPLES_OK:
                rows += (_as_text(result, row) for row in range(result.ntuples))
            elif result.status != ExecStatus.COMMAND_OK:
                failure = psycopg.OperationalError(result.get_error_message())
        # Only now does the connection know the state of its transaction.
        if failure:
            raise failure
        return rows


def _as_text(result: PGresult, row: int) -> Row:
    values = (result.get_value(row, column) for column in range(result.nfields))
    return tuple(value and unescape(value.decode()) for value in values)


async def hear_notices(link: PGconn, heard: Callable[[str], None]) -> None:
    """Passes on a listening connection's payloads, until it breaks.

    Every commit comes back as a notice, so this wakes no task for one.
    """
    loop, descriptor = asyncio.get_running_loop(), link.socket
    failures: list[Exception] = []
    broken = asyncio.Event()

    def read() -> None:
        try:
            link.consume_input()
            while notice := link.notifies():
                heard(notice.extra.decode())
        except Exception as error:
            # At once: libpq has closed the socket, and its number may be given out again.
            loop.remove_reader(descriptor)
            failures.append(error)
            broken.set()

    loop.add_reader(descriptor, read)
    try:
        await broken.wait()
    finally:
        if not failures:
            loop.remove_reader(descriptor)
    raise failures[0]
