"""`FUSE_PG_DSN`, and messages about it that never hold its password."""

import hashlib
import re

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from fuse_daemon.services.store.base import StoreError
from fuse_proto.text import one_line

_DEFAULTS = {
    "application_name": "fuse",
    "connect_timeout": "5",
    # Without these, a connection to a machine that vanished would wait for hours.
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "20000",
}
_FIXES = {
    "53100": "Its disk is full; nothing stored was lost. Free some space there.",
    "25006": "It is read-only. Point FUSE_PG_DSN at the primary server.",
    "42501": "Let the user create the schema `fuse` in that database, or make it its owner.",
    "XX001": "Its data is damaged. Restore it from a backup.",
    "XX002": "An index is damaged. Rebuild it with REINDEX.",
}
_USUAL_FIX = "Check that the server runs, and the host, database, user and password in FUSE_PG_DSN."
_MALFORMED = (
    "FUSE_PG_DSN is malformed. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with "
    "signs in the password percent-encoded (@ is %40, / is %2F, % is %25)."
)


class Dsn:
    def __init__(self, text: str) -> None:
        try:
            given = {key: str(value) for key, value in conninfo_to_dict(text.strip()).items()}
        except (psycopg.Error, ValueError):
            # The parser's message quotes what it could not read.
            raise StoreError(_MALFORMED) from None
        host, port, database = (given.get(key, "") for key in ("host", "port", "dbname"))
        # An unencoded sign in the password moves the rest of it into these.
        if "@" in host + database or not re.fullmatch(r"[0-9,]*", port):
            raise StoreError(_MALFORMED)
        self.secret = make_conninfo("", **{**_DEFAULTS, **given, "client_encoding": "UTF8"})
        self._password = given.get("password")
        address = f"{host}:{port or 5432}/{database}"
        self.name = "postgres-" + hashlib.sha256(address.encode()).hexdigest()[:12]

    def explain(self, error: psycopg.Error, *, in_doubt: bool) -> StoreError:
        cause = str(error).replace(self._password, "***") if self._password else str(error)
        fix = _FIXES.get(error.sqlstate or "", _USUAL_FIX)
        doubt = " The last write may or may not have been stored." if in_doubt else ""
        first_line = one_line(cause.partition("\n")[0].rstrip("."))
        return StoreError(f"cannot use PostgreSQL: {first_line}. {fix}{doubt}")
