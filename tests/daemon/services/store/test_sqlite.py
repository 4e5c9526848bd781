import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from itertools import groupby

import anyio
import pytest

from fuse_daemon.core.events import Draft
from fuse_daemon.services.store import sqlite
from fuse_daemon.services.store.base import StoreError
from tests.support.stores import TTL, Site, entry, loop, read_all, until

pytestmark = pytest.mark.anyio
OWN_MOUNTS = ("unshare", "--map-root-user", "--mount")


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "home")


async def fill(site, events=1):
    async with site.open() as (store, _):
        lease = await store.create_loop(loop(), TTL)
        await store.append(lease, [Draft("note", {"text": "x" * 500})] * events)


async def test_only_the_owner_can_read_the_store(site):
    async with site.open() as (store, log):
        await log.record(await store.create_loop(loop(), TTL), entry())
        paths = [site.home, *site.home.rglob("*")]
        assert {path.suffix for path in paths} >= {".db", ".db-wal", ".key", ".head"}
        for path in paths:
            assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path


@pytest.mark.parametrize("folder", ["home", "long" * 50])
async def test_the_loops_of_a_killed_process_are_free_at_once(tmp_path, folder):
    site = Site(tmp_path / folder)
    async with site.open() as (store, _):
        with site.spawn("work") as other:
            try:
                acknowledged = int(other.stdout.readline().split()[0])
                assert await store.acquire(str(other.pid), TTL) is None
            finally:
                other.kill()
        assert await store.count_held("acme") == 0
        assert (await store.get_loop("acme", str(other.pid))).holder == ""
        assert await store.acquire(str(other.pid), TTL)
        assert len(await read_all(store, str(other.pid))) >= acknowledged


async def test_a_watcher_that_fell_behind_is_told_to_look_everywhere(site):
    seen = []
    async with site.open() as (watcher, _), site.open() as (other, _):
        lease = await other.create_loop(loop(), TTL)
        for _ in range(600):
            await other.append(lease, [])
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watcher.watch, seen.append)
            await until(lambda: None in seen)
            tasks.cancel_scope.cancel()


async def test_a_locked_database_is_awaited_while_reads_go_on(site, monkeypatch):
    async with site.open() as (store, _):
        lease = await store.create_loop(loop(), TTL)
        with closing(sqlite3.connect(site.home / "fuse.db", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(store.append, lease, [Draft("note", {})])
                await anyio.wait_all_tasks_blocked()
                assert await read_all(store) == []
                other.execute("COMMIT")
            assert len(await read_all(store)) == 1

            other.execute("BEGIN IMMEDIATE")
            monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.01)
            with pytest.raises(StoreError, match="another process keeps it locked"):
                await store.append(lease, [])


async def test_writers_that_never_wait_still_take_turns(site):
    async def write(name):
        for _ in range(200):
            await store.append(lease, [Draft(name, {})])

    async with site.open() as (store, _):
        lease = await store.create_loop(loop(), TTL)
        async with anyio.create_task_group() as tasks:
            for name in "abc":
                tasks.start_soon(write, name)
        runs = groupby(event.kind for event in await read_all(store))
        assert max(len(list(run)) for _, run in runs) <= 16


async def test_the_write_ahead_log_does_not_grow_without_end(site):
    sizes = []
    async with site.open() as (store, _):
        lease = await store.create_loop(loop(), TTL)
        for _ in range(3):
            for _ in range(600):
                await store.append(lease, [Draft("note", {})])
            sizes.append((site.home / "fuse.db-wal").stat().st_size)
    assert sizes[-1] < 1.5 * sizes[0]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"not a database" * 100,
        lambda data: data[: len(data) // 2],
        lambda data: data[:4096] + b"\xff" * (len(data) - 4096),
    ],
    ids=["replaced", "cut off", "overwritten"],
)
async def test_a_damaged_file_is_explained_and_left_alone(site, damage):
    await fill(site, events=500)
    path = site.home / "fuse.db"
    path.write_bytes(damaged := damage(path.read_bytes()))
    with pytest.raises(StoreError, match=r"fuse\.db: the file is damaged.*backup"):
        async with site.open() as (store, _):
            await read_all(store)
    assert path.read_bytes() == damaged


def test_a_full_disk_is_explained_and_loses_nothing(tmp_path):
    with Site(tmp_path).spawn("fill_disk", prefix=OWN_MOUNTS) as process:
        output = process.stdout.read()
    assert process.returncode == 0
    assert "the disk is full" in output.splitlines()[0]


async def test_a_read_only_home_is_explained(site):
    await fill(site)
    with site.spawn("read_only", prefix=OWN_MOUNTS) as process:
        assert "it is read-only" in process.stdout.read()
    async with site.open() as (store, _):
        assert len(await read_all(store)) == 1


def test_opening_imports_no_heavy_library():
    code = "import sys, fuse_daemon.services.storage\n"
    code += "print({'psycopg', 'cryptography'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
