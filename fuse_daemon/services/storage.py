"""Opens the store and its audit log."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from fuse_daemon.services.audit.log import SqlAuditLog
from fuse_daemon.services.store.base import Store
from fuse_daemon.services.store.database import Database
from fuse_daemon.services.store.loops import SqlStore
from fuse_daemon.services.store.sqlite import Sqlite


@asynccontextmanager
async def open_store(fuse_home: Path, dsn: str | None) -> AsyncIterator[tuple[Store, SqlAuditLog]]:
    database, store = _choose(fuse_home, dsn, instance=secrets.token_hex(8))
    audit_log = SqlAuditLog(database, fuse_home / "audit" / database.name)
    try:
        await database.open()
        yield store, audit_log
    finally:
        with anyio.CancelScope(shield=True):
            await audit_log.aclose()
            await anyio.to_thread.run_sync(database.close)


def _choose(fuse_home: Path, dsn: str | None, instance: str) -> tuple[Database, Store]:
    if not dsn:
        sqlite = Sqlite(fuse_home, instance)
        return sqlite, SqlStore(sqlite)
    from fuse_daemon.services.store.postgres import Postgres
    from fuse_daemon.services.store.postgres_loops import PostgresStore

    postgres = Postgres(dsn, instance)
    return postgres, PostgresStore(postgres)
