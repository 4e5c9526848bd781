"""The tables. To change them, add a step to MIGRATIONS; a released step is never edited."""

from fuse_daemon.services.store.base import StoreError
from fuse_daemon.services.store.database import Session

# {integer} is 64 bits wide, and {serial} is a key that is never given out twice.
MIGRATIONS = [
    """
    CREATE TABLE loops (
        id TEXT PRIMARY KEY, tenant TEXT NOT NULL, subject TEXT NOT NULL, workspace TEXT NOT NULL,
        title TEXT NOT NULL, model TEXT NOT NULL, interactive INTEGER NOT NULL,
        options TEXT NOT NULL, status TEXT NOT NULL, created DOUBLE PRECISION NOT NULL,
        updated DOUBLE PRECISION NOT NULL, last_seq {integer} NOT NULL,
        holder TEXT NOT NULL, fence {integer} NOT NULL, expires DOUBLE PRECISION NOT NULL
    );
    CREATE INDEX loops_by_owner ON loops (tenant, subject);
    CREATE INDEX loops_held ON loops (tenant) WHERE holder <> '';
    CREATE TABLE events (
        loop_id TEXT NOT NULL, seq {integer} NOT NULL, ts DOUBLE PRECISION NOT NULL,
        node_id TEXT NOT NULL, parent_id TEXT NOT NULL, depth INTEGER NOT NULL,
        turn INTEGER NOT NULL, kind TEXT NOT NULL, size INTEGER NOT NULL, payload TEXT NOT NULL,
        PRIMARY KEY (loop_id, seq)
    );
    CREATE TABLE mail (id {serial}, loop_id TEXT NOT NULL, kind TEXT NOT NULL, body TEXT NOT NULL);
    CREATE INDEX mail_by_loop ON mail (loop_id, id);
    CREATE TABLE audit (
        seq {integer} PRIMARY KEY, ts DOUBLE PRECISION NOT NULL, chain TEXT NOT NULL,
        loop_id TEXT, tenant TEXT, subject TEXT, tool TEXT, verdict TEXT,
        decision {integer}, pruned {integer}, record TEXT NOT NULL
    );
    CREATE INDEX audit_by_loop ON audit (loop_id, seq) WHERE loop_id IS NOT NULL;
    CREATE INDEX audit_by_subject ON audit (subject, seq) WHERE subject IS NOT NULL;
    CREATE INDEX audit_by_tool ON audit (tool, seq) WHERE tool IS NOT NULL;
    CREATE INDEX audit_by_verdict ON audit (verdict, seq) WHERE verdict IS NOT NULL;
    CREATE INDEX audit_outcomes ON audit (decision) WHERE decision IS NOT NULL;
    CREATE INDEX audit_prunes ON audit (pruned) WHERE pruned IS NOT NULL
    """,
]


def is_current(version: int, where: str) -> bool:
    if version > len(MIGRATIONS):
        raise StoreError(
            f"{where} was written by a newer release of fuse (format {version}; this one reads up "
            f"to {len(MIGRATIONS)}). It was left as it is. Upgrade fuse."
        )
    return version == len(MIGRATIONS)


def migrate(session: Session, version: int, *, integer: str, serial: str) -> int:
    """Runs the missing steps in the caller's transaction, and returns the new version."""
    for step in MIGRATIONS[version:]:
        for statement in step.format(integer=integer, serial=serial).split(";"):
            session.rows(statement)
    return len(MIGRATIONS)
