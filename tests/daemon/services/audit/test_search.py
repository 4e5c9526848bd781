import secrets
from datetime import datetime

import pytest
from msgspec.structs import asdict

from fuse_daemon.core.errors import BadRequest
from fuse_daemon.services.audit import search
from fuse_daemon.services.audit.base import AuditQuery
from fuse_daemon.services.audit.review import verify_store
from tests.support.stores import TTL, entry, loop

pytestmark = pytest.mark.anyio


async def test_decisions_are_filtered_and_carry_their_outcome(site, monkeypatch):
    async def found(**filters):
        return [record["seq"] for record in await log.decisions(AuditQuery(**filters))]

    monkeypatch.setattr(search, "PAGE", 2)
    async with site.open() as (store, log):
        lease = await store.create_loop(loop(), TTL)
        await log.record_outcome(await log.record(lease, entry()), "timeout", 1.5)
        await log.record(lease, entry(tool="grep", verdict="deny"))
        await log.record(lease, entry(loop_id="other", subject="bob"))
        await log.record(lease, entry(tenant="rival", subject="bob"))
        await store.delete_loop(lease)

        first, second, *_ = await log.decisions(AuditQuery())
        assert {name: first[name] for name in asdict(entry())} == asdict(entry())
        assert (first["outcome"], first["seconds"], second.get("outcome")) == ("timeout", 1.5, None)
        assert await found() == [1, 3, 4, 5]
        assert await found(limit=3) == [3, 4, 5]
        assert await found(tool="bash", limit=2) == [4, 5]
        assert await found(verdict="deny") == [3]
        assert await found(loop_id="other") == await found(tenant="_default", subject="bob") == [4]
        assert await found(tool="none", limit=5) == []
        moment = datetime.fromisoformat(second["ts"]).timestamp()
        assert (await found(until=moment), await found(since=moment)) == ([1], [3, 4, 5])
        assert await search.complete_loop_id(log.database, "ot") == "other"
        with pytest.raises(BadRequest, match="several loops"):
            await search.complete_loop_id(log.database, "o")


async def test_long_and_odd_names_are_recorded_and_kept_apart(site):
    name = "\0\udc80" + secrets.token_hex(5000)
    async with site.open() as (store, log):
        lease = await store.create_loop(loop(), TTL)
        for subject in (name + "a", name + "b"):
            await log.record(lease, entry(tool=name, subject=subject, args={"n": float("nan")}))
        [found] = await log.decisions(AuditQuery(subject=name + "a"))
        assert (found["seq"], found["tool"]) == (1, name)
        assert (await verify_store(log)).records == 2
