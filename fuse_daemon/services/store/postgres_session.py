"""Statements on one PostgreSQL connection."""

from collections.abc import Sequence

import anyio
import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import ExecStatus

from fuse_daemon.services.store.database import Row, Session, escape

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
        """Like `rows`, for numbers only. After an error, close the connection."""
        cursor, link = psycopg.ClientCursor(self._connection), self._connection.pgconn
        link.send_query(cursor.mogrify(sql.replace("?", "%s"), list(map(escape, values))).encode())
        while link.flush():
            await anyio.wait_writable(link.socket)
        rows: list[Row] = []
        while True:
            while link.is_busy():
                await anyio.wait_readable(link.socket)
                link.consume_input()
            if (result := link.get_result()) is None:
                return rows
            if result.status == ExecStatus.TUPLES_OK:
                loader = Transformer(self._connection)
                loader.set_pgresult(result)
                rows += loader.load_rows(0, result.ntuples, tuple)
            elif result.status != ExecStatus.COMMAND_OK:
                raise psycopg.OperationalError(result.get_error_message())
