import json
import shutil
from pathlib import Path

import pytest

from fuse_daemon.core.events import Draft
from fuse_daemon.services.audit.base import AuditQuery
from fuse_daemon.services.audit.review import verify_export, verify_store
from fuse_daemon.services.store import schema
from fuse_daemon.services.store.base import StoreError
from tests.support.stores import TTL, Site, entry, loop, read_all

pytestmark = pytest.mark.anyio
# Each folder was written by a release, and is never changed. Its keys sign nothing else.
RELEASED = sorted((Path(__file__).parent / "released").iterdir())


async def write_one_event(site):
    async with site.open() as (store, _):
        await store.append(await store.create_loop(loop(), TTL), [Draft("note", {})])


@pytest.mark.parametrize("release", RELEASED, ids=lambda path: path.name)
async def test_a_store_of_an_earlier_release_opens_whole(release, tmp_path):
    site = Site(Path(shutil.copytree(release, tmp_path / "home")))
    expected = json.loads((release / "expected.json").read_text())
    async with site.open() as (store, log):
        [found] = await store.list_loops("acme", "ada")
        assert {name: getattr(found, name) for name in expected["loop"]} == expected["loop"]
        assert [event.to_json() for event in await read_all(store)] == expected["events"]
        assert [mail.body for mail in await store.mail("one")] == expected["mail"]
        assert await log.decisions(AuditQuery()) == expected["decisions"]
        await log.record(await store.acquire("one", TTL), entry())
        assert (await verify_store(log)).records == expected["records"] + 1
    report, _ = verify_export((release / "export.jsonl").read_text().splitlines())
    assert report.records == expected["records"]


async def test_a_newer_release_migrates_and_an_older_one_then_refuses(site, monkeypatch):
    await write_one_event(site)
    with monkeypatch.context() as newer:
        step = "ALTER TABLE loops ADD COLUMN stars {integer}; UPDATE loops SET stars = 3"
        newer.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, step])
        for _ in range(2):
            async with site.open() as (store, _):
                assert len(await read_all(store)) == 1
    with pytest.raises(StoreError, match=r"newer release.*Upgrade fuse"):
        async with site.open():
            pass
    assert site.sql("SELECT stars FROM loops") == [(3,)]


async def test_a_failed_migration_changes_nothing(site, monkeypatch):
    await write_one_event(site)
    with monkeypatch.context() as newer:
        step = "DELETE FROM events; SELECT * FROM missing"
        newer.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, step])
        with pytest.raises(StoreError):
            async with site.open():
                pass
    async with site.open() as (store, _):
        assert len(await read_all(store)) == 1
