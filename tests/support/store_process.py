"""What a second instance does in the store's tests. Usage: JOB HOME DSN."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import anyio

from fuse_daemon.core.events import Draft
from fuse_daemon.services.audit.base import AuditQuery
from fuse_daemon.services.audit.review import verify_store
from fuse_daemon.services.storage import open_store
from fuse_daemon.services.store.base import LeaseLost, StoreError
from fuse_daemon.services.store.loops import update_fenced
from tests.support.stores import TTL, entry, loop, read_all


async def work(home, dsn):
    """Prints each write once it is acknowledged, until killed."""
    async with open_store(home, dsn) as (store, log):
        lease = await store.create_loop(loop(str(os.getpid())), TTL)
        while True:
            [event] = await store.append(lease, [Draft("note", {})])
            seq = await log.record(lease, entry(loop_id=lease.loop_id))
            await log.record_outcome(seq, "success", 0.1)
            print(event.seq, seq, flush=True)


async def freeze(home, dsn):
    """Is suspended while it holds the locks of its loop and of the audit log."""
    async with open_store(home, dsn) as (store, log):
        lease = await store.create_loop(loop(), 0.2)

        def stop_midway(session):
            update_fenced(session, store.instance, lease, "title = 'stale'")
            session.exclude_other_writers()
            print("frozen", flush=True)
            signal.raise_signal(signal.SIGSTOP)

        for write in (
            lambda: log.database.write(stop_midway),
            lambda: store.append(lease, [Draft("stale", {})]),
            lambda: log.record(lease, entry()),
        ):
            try:
                await write()
            except LeaseLost:
                print("lost")


async def fill_disk(disk, dsn):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", disk], check=True)
    (disk / "ballast").write_bytes(bytes(1 << 20))
    stored = decided = 0
    async with open_store(disk / "home", dsn) as (store, log):
        lease = await store.create_loop(loop(), TTL)
        try:
            while True:
                await log.record(lease, entry())
                decided += 1
                await store.append(lease, [Draft("note", {"text": "x" * 5000})])
                stored += 1
        except StoreError as error:
            print(error)
        assert len(await read_all(store)) == stored > 0
    # A new start on the full disk may fail, but must do no harm.
    await only_open(disk / "home", dsn)
    (disk / "ballast").unlink()
    async with open_store(disk / "home", dsn) as (store, log):
        lease = await store.acquire("one", TTL)
        assert (await store.append(lease, [Draft("note", {})]))[0].seq == stored + 1
        await log.record(lease, entry())
        assert len(await log.decisions(AuditQuery())) == decided + 1
        assert (await verify_store(log)).records == decided + 1


async def read_only(home, dsn):
    subprocess.run(["mount", "--bind", "-o", "ro", home, home], check=True)
    await only_open(home, dsn)


async def only_open(home, dsn):
    try:
        async with open_store(home, dsn):
            print("opened")
    except StoreError as error:
        print(error)


if __name__ == "__main__":
    anyio.run(globals()[sys.argv[1]], Path(sys.argv[2]), sys.argv[3] or None)
