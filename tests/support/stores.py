"""Fixtures and samples for the tests that run against both databases."""

import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
import psycopg
import pytest
from msgspec.structs import replace

from fuse_daemon.core.events import Draft
from fuse_daemon.services.audit.base import DecisionEntry
from fuse_daemon.services.storage import open_store
from fuse_daemon.services.store.base import LeaseLost, LoopRecord
from tests.support.postgres import Postgres

TTL = 600.0
_ENTRY = DecisionEntry(
    loop_id="one",
    tenant="_default",
    subject="local",
    binding="local",
    node_id="root",
    tool_call_id="call_1",
    tool="bash",
    args={"command": "ls"},
    place={},
    mode="smart",
    verdict="allow",
    layer="safelist",
    reason="only reads",
    rule="",
    source="built-in",
    decided_by="policy",
)


@dataclass(frozen=True)
class Site:
    """A home, and the database that goes with it."""

    home: Path
    dsn: str | None = None

    def open(self):
        return open_store(self.home, self.dsn)

    def sql(self, statement, *values):
        """Goes round the store, as an administrator could."""
        if self.dsn:
            connection = psycopg.connect(self.dsn, autocommit=True, options="-c search_path=fuse")
            statement = statement.replace("?", "%s")
        else:
            connection = sqlite3.connect(self.home / "fuse.db", isolation_level=None, timeout=30)
        with closing(connection):
            cursor = connection.execute(statement, values)
            return cursor.fetchall() if cursor.description else []

    def spawn(self, job, *, prefix=()):
        """Another instance: runs a function of tests/support/store_process.py."""
        command = [sys.executable, "-m", "tests.support.store_process", job]
        return subprocess.Popen(
            [*prefix, *command, self.home, self.dsn or ""],
            cwd=Path(__file__).parents[2],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def site(request, tmp_path):
    on_postgres = request.param == "postgres"
    dsn = request.getfixturevalue("postgres").new_database() if on_postgres else None
    return Site(tmp_path / "home", dsn)


def loop(loop_id="one", **changes):
    return replace(LoopRecord(loop_id, "acme", "ada", "/src", "a task", "glm", True), **changes)


def entry(**changes):
    return replace(_ENTRY, **changes)


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.01)


async def read_all(store, loop_id="one", after=0, limit=1000, **options):
    events = []
    while page := await store.read(loop_id, after, limit, **options):
        assert len(page) <= limit
        events += page
        after = page[-1].seq
    return events


async def append_all(store, leases):
    """One append for each lease, all at once. Returns each loop's events, or None if fenced."""
    results = dict.fromkeys(lease.loop_id for lease in leases)

    async def append(lease):
        with suppress(LeaseLost):
            results[lease.loop_id] = await store.append(lease, [Draft("note", {})])

    async with anyio.create_task_group() as tasks:
        for lease in leases:
            tasks.start_soon(append, lease)
    return results
