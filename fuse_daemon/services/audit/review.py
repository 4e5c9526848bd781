"""Verifies, exports and prunes the whole log."""

from collections.abc import AsyncIterator, Iterable
from datetime import datetime

import anyio
from msgspec import to_builtins

from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.events import rfc3339
from fuse_daemon.services.audit.chains import Head, any_signer, read_heads
from fuse_daemon.services.audit.log import SqlAuditLog
from fuse_daemon.services.audit.records import COLUMNS, FORMAT, is_authentic, parse
from fuse_daemon.services.audit.trust import trusted_keys
from fuse_daemon.services.audit.verifier import Claim, Damage, Report, Verifier
from fuse_daemon.services.store.database import Row, Session, encode

_PAGE = 500


async def verify_store(log: SqlAuditLog) -> Report:
    while True:
        oldest = await _oldest(log)
        claim = await _claim(log)
        verifier = Verifier(claim)
        try:
            async for page in _pages(log, claim.last):
                for row in page:
                    verifier.feed(row[-1], row)
            return verifier.finish()
        except Damage:
            # A prune that runs meanwhile takes records from under the reader.
            if await _oldest(log) == oldest:
                raise


async def export(log: SqlAuditLog) -> AsyncIterator[str]:
    """Lines. The first is a signed statement of what follows, so that a cut shows anywhere."""
    signer = any_signer(log.folder)
    oldest = await _oldest(log)
    claim = await _claim(log)
    now = (await log.database.query(f"SELECT {log.database.clock}"))[0][0]
    yield encode(
        signer.sign({"seq": 0, "type": "export", "exported": rfc3339(now), **to_builtins(claim)})
    )
    async for page in _pages(log, claim.last):
        for row in page:
            yield row[-1]
    if claim.last and await _oldest(log) != oldest:
        raise FuseError("the log was pruned during the export, which may have gaps. Export again.")


def verify_export(lines: Iterable[str], trusted: Iterable[str] = ()) -> tuple[Report, str]:
    """Also returns the key that signed the header, and through it vouches for the other keys.

    A prune counts if the exporter trusted its key, or if the key is among `trusted`.
    """
    records = filter(None, map(str.strip, lines))
    header, _line = parse(next(records, "")) or ({}, "")
    if header.get("type") != "export" or not is_authentic(header):
        raise FuseError(
            "the file is damaged or no export: its first line, the signed header, was edited or "
            "removed. Make one with `fuse audit export > FILE`."
        )
    if header.get("format") != FORMAT:
        raise FuseError("the export was written by a newer release of fuse. Upgrade fuse.")
    heads = tuple(Head(**head) for head in header["heads"])
    trusted = (*header.get("trusted", ()), *trusted)
    verifier = Verifier(Claim(heads, header["last"], header["pruned"], header["shared"], trusted))
    for line in records:
        verifier.feed(line)
    return verifier.finish(), header["chain"]


async def prune(log: SqlAuditLog, before: float, force: bool = False) -> int:
    """Deletes the oldest records, up to the first that is not older, and returns how many."""

    def last_to_go(session: Session) -> list[Row]:
        kept = session.rows("SELECT seq FROM audit WHERE ts >= ? ORDER BY seq LIMIT 1", before)
        sql = "SELECT seq, record FROM audit WHERE seq < ? ORDER BY seq DESC LIMIT 1"
        return session.rows(sql, kept[0][0] if kept else 2**63 - 1)

    def delete_some(session: Session) -> int:
        oldest = f"SELECT seq FROM audit WHERE seq <= ? ORDER BY seq LIMIT {_PAGE}"
        return len(session.rows(f"DELETE FROM audit WHERE seq IN ({oldest}) RETURNING 1", through))

    found = await log.database.scan(last_to_go)
    if not found:
        return 0
    through, stored = found[0]
    # Else whoever backdates rows could have their removal signed.
    record, _line = parse(stored) or ({}, "")
    genuine = is_authentic(record) and record["seq"] == through
    if not genuine or datetime.fromisoformat(record["ts"]).timestamp() >= before:
        raise FuseError(
            f"audit record {through} was edited; nothing was pruned. Run `fuse audit verify`."
        )
    try:
        await verify_store(log)
    except Damage as damage:
        # Else a routine prune would make a tampered log verify again. A missing start is judged
        # last, so any later damage may conceal that no trusted prune accounts for it.
        if (damage.seq <= through or await _oldest(log) != [(1,)]) and not force:
            raise FuseError(
                f"audit record {damage.seq} is damaged, and pruning would hide that; nothing was "
                "pruned. Run `fuse audit verify`, keep an export, then prune with --force."
            ) from None
    await log.append_durably({"type": "prune", "pruned": through, "before": rfc3339(before)})
    total = 0
    while deleted := await log.database.write(delete_some):
        total += deleted
        # Leaves the database's write lock to running loops for a moment.
        await anyio.sleep(0.003)
    return total


async def _claim(log: SqlAuditLog) -> Claim:
    """Reads what the log must hold. The order of the reads keeps it true while others write."""
    heads = {head.chain: head for head in read_heads(log.folder)}
    [(last, pruned)] = await log.database.query(
        "SELECT (SELECT coalesce(max(seq), 0) FROM audit),"
        " (SELECT coalesce(max(pruned), 0) FROM audit WHERE pruned IS NOT NULL)"
    )
    for head in read_heads(log.folder):
        heads.setdefault(head.chain, Head(head.chain))
    last = max([last, *(head.seq for head in heads.values())])
    pruned = pruned if isinstance(pruned, int) else 0
    return Claim(tuple(heads.values()), last, pruned, log.database.shared, trusted_keys(log.folder))


async def _oldest(log: SqlAuditLog) -> object:
    return await log.database.query("SELECT min(seq) FROM audit")


async def _pages(log: SqlAuditLog, last: int) -> AsyncIterator[list[Row]]:
    sql = f"SELECT {COLUMNS} FROM audit WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT {_PAGE}"
    after = 0
    while page := await log.database.query(sql, after, last):
        yield page
        after = page[-1][0]
