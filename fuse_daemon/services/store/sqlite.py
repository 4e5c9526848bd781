"""The embedded database.

A commit or a lookup is quicker than a hop to a thread, so it runs on the event loop. Whatever can
take long does not: waiting for another process's lock, syncing, checkpoints and scans.
"""

import os
import sqlite3
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import anyio

from fuse_daemon.services.store import schema
from fuse_daemon.services.store.database import Row, Session, T
from fuse_daemon.services.store.failures import explained, sqlite_code
from fuse_daemon.services.store.peers import Peers

FILE_NAME = "fuse.db"
BUSY_SECONDS = 15.0
_WRITES_PER_CHECKPOINT = 500
_WRITES_PER_PAUSE = 8


class _Session(Session):
    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__()
        self._connection = connection

    def _execute(self, sql: str, values: Sequence[object]) -> list[Row]:
        return self._connection.execute(sql, values).fetchall()

    def exclude_other_writers(self) -> None:
        """Does nothing, as SQLite allows one writer at a time."""


class Sqlite:
    clock = "((julianday('now') - 2440587.5) * 86400)"
    shared = False
    name = "sqlite"

    def __init__(self, home: Path, instance: str) -> None:
        self.instance = instance
        self._path = home / FILE_NAME
        self._resources = ExitStack()
        self._writing = anyio.Lock(fast_acquire=True)
        self._scanning = anyio.CapacityLimiter(1)
        self._checkpointing = anyio.CapacityLimiter(1)
        self._writes = 0

    async def open(self) -> None:
        await self._patiently(lambda: anyio.to_thread.run_sync(self._open))

    def close(self) -> None:
        self._resources.close()

    async def write(self, work: Callable[[Session], T], *, slow: bool = False) -> T:
        async def attempt() -> T:
            self._writes += 1
            if self._writes % _WRITES_PER_CHECKPOINT != 1 and not slow:
                return self._commit(work)
            # The commit that starts the log anew syncs its header, so it joins the checkpoint.
            return await anyio.to_thread.run_sync(
                self._checkpoint_and_commit, work, limiter=self._checkpointing
            )

        # Letting other tasks in costs half as much as the commit.
        if self._writes % _WRITES_PER_PAUSE == 0:
            await anyio.lowlevel.checkpoint()
        async with self._writing:
            return await self._patiently(attempt)

    async def query(self, sql: str, *values: object) -> list[Row]:
        async def attempt() -> list[Row]:
            return self._reader.rows(sql, *values)

        await anyio.lowlevel.checkpoint()
        return await self._patiently(attempt)

    async def scan(self, work: Callable[[Session], T]) -> T:
        return await self._patiently(
            lambda: anyio.to_thread.run_sync(work, self._scanner, limiter=self._scanning)
        )

    def flush(self) -> None:
        # This is all that `synchronous=FULL` adds to a commit, but here no lock is held meanwhile.
        with explained(self._path):
            getattr(os, "fdatasync", os.fsync)(self._log)

    def is_alive(self, instance: str) -> bool:
        return self._peers.is_alive(instance)

    async def watch(self, changed: Callable[[str | None], None]) -> None:
        await self._peers.watch(changed)

    def _open(self) -> None:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            # SQLite gives its other files the mode of this one.
            self._path.touch(mode=0o600, exist_ok=False)
        with ExitStack() as resources:
            self._writer = self._connect(resources)
            current = schema.is_current(_version(_Session(self._writer)), str(self._path))
            self._writer.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = 16777216"
            )
            if not current:
                self._commit(self._migrate)
            self._reader = _Session(self._connect(resources))
            self._scanner = _Session(self._connect(resources))
            # SQLite keeps its log while a connection is open. It locks other files than this one,
            # so closing it drops no lock.
            self._log = os.open(f"{self._path}-wal", os.O_RDONLY)
            resources.callback(os.close, self._log)
            self._peers = Peers(self._path.with_name("instances"), self.instance)
            resources.callback(self._peers.close)
            self._resources = resources.pop_all()

    def _connect(self, resources: ExitStack) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._path, timeout=0, isolation_level=None, check_same_thread=False
        )
        resources.callback(connection.close)
        return connection

    def _migrate(self, session: Session) -> None:
        version = _version(session)
        if not schema.is_current(version, str(self._path)):
            serial = "INTEGER PRIMARY KEY AUTOINCREMENT"
            version = schema.migrate(session, version, integer="INTEGER", serial=serial)
            session.rows(f"PRAGMA user_version = {version}")

    def _commit(self, work: Callable[[Session], T]) -> T:
        session = _Session(self._writer)
        with self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            session.now = time.time()
            result = work(session)
        if session.changed:
            self._peers.announce(session.changed)
        return result

    def _checkpoint_and_commit(self, work: Callable[[Session], T]) -> T:
        self._writer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        return self._commit(work)

    async def _patiently(self, attempt: Callable[[], Awaitable[T]]) -> T:
        waited = 0.0
        with explained(self._path):
            while True:
                try:
                    return await attempt()
                except sqlite3.OperationalError as error:
                    if sqlite_code(error) != sqlite3.SQLITE_BUSY or waited > BUSY_SECONDS:
                        raise
                pause = min(0.001 + waited / 20, 0.05)
                await anyio.sleep(pause)
                waited += pause


def _version(session: Session) -> int:
    return int(session.rows("PRAGMA user_version")[0][0])
