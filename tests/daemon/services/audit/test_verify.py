import json
import shutil
import time
from dataclasses import replace

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuse_daemon.core.errors import FuseError
from fuse_daemon.services.audit import verifier
from fuse_daemon.services.audit.base import AuditQuery
from fuse_daemon.services.audit.records import digest
from fuse_daemon.services.audit.review import export, prune, verify_export, verify_store
from fuse_daemon.services.audit.verifier import Damage
from fuse_daemon.services.store.base import StoreError
from fuse_daemon.services.store.database import encode
from tests.support.properties import seeded
from tests.support.stores import TTL, Site, entry, loop

pytestmark = pytest.mark.anyio
EDIT = "UPDATE audit SET record = replace(record, 'only reads', 'harmless') WHERE seq = "


async def write(site, count=1):
    async with site.open() as (store, log):
        lease = await store.create_loop(loop(store.instance), TTL)
        return [await log.record(lease, entry()) for _ in range(count)]


async def write_two_chains(site):
    """Records 1 to 8; a second writer makes 3, 4 and 8."""
    async with site.open() as (store, log), site.open() as (other, other_log):
        first = (log, await store.create_loop(loop("a"), TTL))
        second = (other_log, await other.create_loop(loop("b"), TTL))
        for seq in range(1, 9):
            writer, lease = second if seq in (3, 4, 8) else first
            assert await writer.record(lease, entry(args={"command": "é \0 \udc80"})) == seq


async def verify(site):
    async with site.open() as (_, log):
        return await verify_store(log)


async def exported(site):
    async with site.open() as (_, log):
        return [line async for line in export(log)]


async def first_damage(site):
    with pytest.raises(Damage) as raised:
        await verify(site)
    return raised.value.seq


@pytest.mark.parametrize(
    ("statements", "first"),
    [
        ([EDIT + "2"], 2),
        ([EDIT + "4", EDIT + "5"], 4),
        ([EDIT + "8"], 8),
        (["UPDATE audit SET record = 'junk' WHERE seq = 3"], 3),
        (["UPDATE audit SET verdict = 'deny' WHERE seq = 5"], 5),
        (["UPDATE audit SET decision = 1 WHERE seq = 5"], 5),
        (["DELETE FROM audit WHERE seq = 1"], 1),
        (["DELETE FROM audit WHERE seq = 6"], 6),
        (["DELETE FROM audit WHERE seq >= 7"], 7),
        (["DELETE FROM audit WHERE seq IN (3, 4, 8)"], 3),
        (["DELETE FROM audit"], 1),
        (["DELETE FROM audit WHERE seq < 3", "UPDATE audit SET pruned = 2 WHERE seq = 3"], 3),
        (
            [
                "UPDATE audit SET seq = seq - 20 WHERE seq IN (5, 6)",
                "UPDATE audit SET seq = -9 - seq WHERE seq < 0",
            ],
            5,
        ),
    ],
)
async def test_the_first_damaged_record_in_the_store_is_named(site, statements, first):
    await write_two_chains(site)
    assert (await verify(site)).records == 8
    for statement in statements:
        site.sql(statement)
    assert await first_damage(site) == first


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("home"))
    anyio.run(write_two_chains, site)
    return anyio.run(exported, site)


@seeded(300)
@given(
    seq=st.integers(1, 8),
    harm=st.sampled_from(["edit", "edit", "remove", "cut", "swap", "repeat"]),
    position=st.integers(0, 10_000),
    character=st.sampled_from('0xZ"{,'),
    window=st.sampled_from([0, 2000, 1 << 20]),
)
def test_any_change_to_an_export_is_named(
    lines, monkeypatch, seq, harm, position, character, window
):
    monkeypatch.setattr(verifier, "_UNSETTLED_BYTES", window)
    changed, line = list(lines), lines[seq]
    position %= len(line)
    match harm:
        case "edit" if line[position] != character:
            changed[seq] = line[:position] + character + line[position + 1 :]
        case "swap" if seq < 8:
            changed[seq : seq + 2] = lines[seq + 1], line
        case "repeat":
            changed.insert(seq, line)
            seq += 1
        case "cut":
            changed[seq:] = [line[:position]]
        case _:
            del changed[seq]
    with pytest.raises(Damage) as raised:
        verify_export(changed)
    assert raised.value.seq == seq


def test_recomputing_the_hashes_does_not_hide_an_edit(lines):
    forged, tips = [lines[0]], {}
    for record in map(json.loads, lines[1:]):
        record["verdict"] = "deny" if record["seq"] == 2 else record["verdict"]
        forged.append(encode(record | {"prev": tips.get(record["chain"], "")}))
        tips[record["chain"]] = digest(forged[-1])
    with pytest.raises(Damage, match="record 2 was edited"):
        verify_export(forged)


def test_a_repeated_key_cannot_show_readers_another_value(lines):
    two_faced = lines[1].replace('"verdict":', '"verdict":"deny","verdict":')
    with pytest.raises(Damage, match="record 1 was edited"):
        verify_export([lines[0], two_faced, *lines[2:]])


def test_the_header_of_an_export_cannot_be_dropped_or_shortened(lines):
    for changed in ([], lines[1:], [lines[0].replace('"last":8', '"last":7'), *lines[1:-1]]):
        with pytest.raises(FuseError, match="signed header"):
            verify_export(changed)


async def test_writing_on_does_not_cover_up_a_cut(site):
    await write(site, 3)
    site.sql("DELETE FROM audit WHERE seq = 3")
    with pytest.raises(Damage, match="record 3 is missing"):
        verify_export(await exported(site))
    assert await write(site) == [4]
    assert await first_damage(site) == 3


@pytest.mark.parametrize("writes_on", [False, True])
async def test_another_chain_cannot_stand_in_for_a_removed_one(site, writes_on):
    await write(site)
    async with site.open() as (store, log):
        lease = await store.create_loop(loop(), TTL)
        assert await log.record(lease, entry()) == 2
        site.sql("DELETE FROM audit WHERE seq = 2")
        assert await write(site) == [2]
        if writes_on:
            await log.record(lease, entry())
    assert await first_damage(site) == 2


async def test_a_log_signed_anew_with_another_key_is_refused(site, tmp_path):
    await write(site, 2)
    site.sql("DELETE FROM audit")
    (site.home / "audit").rename(tmp_path / "kept")
    await write(site, 2)
    shutil.rmtree(site.home / "audit")
    (tmp_path / "kept").rename(site.home / "audit")
    assert await first_damage(site) == (2 if site.dsn else 1)


async def test_restarts_continue_one_chain_even_if_its_head_lags(site):
    await write(site)
    [head] = site.home.rglob("*.head")
    for _ in range(5):
        before_the_crash = head.read_bytes()
        await write(site, 2)
        head.write_bytes(before_the_crash)
        await verify(site)
    report = await verify(site)
    assert (report.records, len(report.keys)) == (11, 1)


async def test_no_false_alarm_while_writers_run_or_after_they_are_killed(site):
    acknowledged = set()
    async with site.open() as (_, log):
        for _ in range(2):
            with site.spawn("work") as first, site.spawn("work") as second:
                for writer in (first, second):
                    try:
                        assert writer.stdout.readline()
                        for _ in range(2):
                            await verify_store(log)
                    except BaseException:
                        second.kill()
                        raise
                    finally:
                        writer.kill()
                    printed = [line for line in writer.stdout if line.endswith("\n")]
                    acknowledged |= {int(line.split()[1]) for line in printed}
        report = await verify_store(log)
        stored = {record["seq"] for record in await log.decisions(AuditQuery())}
    assert acknowledged <= stored != set()
    assert report.records == report.last


async def test_machines_that_share_postgresql_vouch_for_their_own_keys(postgres, tmp_path):
    here = Site(tmp_path / "here", postgres.new_database())
    there = replace(here, home=tmp_path / "there")
    for site in (here, there, here, there):
        await write(site)
    ours, theirs = await verify(here), await verify(there)
    assert (ours.records, ours.keys, ours.foreign_keys) == (4, theirs.foreign_keys, theirs.keys)
    assert verify_export(await exported(here))[0].records == 4
    assert (await verify(replace(here, dsn=None))).records == 0
    here.sql("DELETE FROM audit WHERE seq = 4")
    assert await first_damage(there) == 4
    here.sql(EDIT + "2")
    assert await first_damage(here) == 2


@pytest.mark.parametrize("suffix", [".key", ".head"])
async def test_a_damaged_key_or_head_stops_recording(tmp_path, suffix):
    await write(Site(tmp_path))
    next(tmp_path.rglob(f"*{suffix}")).write_text("junk")
    with pytest.raises(StoreError, match=rf"\{suffix} is damaged"):
        await write(Site(tmp_path))


async def test_a_pruned_log_verifies_and_still_shows_damage(site):
    await write_two_chains(site)
    [(sixth,)] = site.sql("SELECT ts FROM audit WHERE seq = 6")
    async with site.open() as (_, log):
        assert await prune(log, 0) == 0
        assert await prune(log, sixth) == 5
        assert [record["seq"] for record in await log.decisions(AuditQuery())] == [6, 7, 8]
    report = await verify(site)
    assert (report.records, report.pruned) == (4, 5)
    assert verify_export(await exported(site))[0] == report
    site.sql("DELETE FROM audit WHERE seq = 6")
    assert await first_damage(site) == 6


async def test_pruning_everything_or_halfway_leaves_a_log_that_verifies(site):
    await write(site, 4)
    site.sql("CREATE TABLE spare AS SELECT * FROM audit WHERE seq > 2")
    async with site.open() as (_, log):
        assert await prune(log, time.time() + 60) == 4
    assert await write(site) == [6]
    assert (await verify(site)).records == 2
    site.sql("INSERT INTO audit SELECT * FROM spare")
    assert (await verify(site)).records == verify_export(await exported(site))[0].records == 4


async def test_pruning_does_not_hide_damage_unless_forced(site):
    await write(site, 4)
    site.sql("DELETE FROM audit WHERE seq = 2")
    async with site.open() as (_, log):
        with pytest.raises(FuseError, match="record 2 is damaged"):
            await prune(log, time.time() + 60)
        assert await prune(log, time.time() + 60, force=True) == 3
    assert (await verify(site)).pruned == 4


async def test_later_damage_does_not_get_a_missing_start_signed(site):
    await write(site, 4)
    [(third,)] = site.sql("SELECT ts FROM audit WHERE seq = 3")
    site.sql("DELETE FROM audit WHERE seq = 1")
    site.sql("UPDATE audit SET pruned = 1 WHERE seq = 4")
    async with site.open() as (_, log):
        with pytest.raises(FuseError, match="nothing was pruned"):
            await prune(log, third)


async def test_backdated_rows_are_not_pruned(site):
    await write(site, 2)
    site.sql("UPDATE audit SET ts = 5")
    async with site.open() as (_, log):
        with pytest.raises(FuseError, match="nothing was pruned"):
            await prune(log, 10)
    assert site.sql("SELECT count(*) FROM audit") == [(2,)]
