"""Turns a failure of the disk or of SQLite into its cause and its fix."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fuse_daemon.services.store.base import StoreError

_FULL = "the disk is full. Nothing stored was lost. Free some space and try again"
_READ_ONLY = (
    "it is read-only or not yours. Make it and its folder writable, or set FUSE_HOME to a folder "
    "that is"
)
_DAMAGED = (
    "the file is damaged. It was left as it is. Run `fuse daemon stop`, then restore it from a "
    "backup, or move it and the `audit` folder beside it away to start afresh"
)
_DISK = "the disk failed or is full. Check it, free some space and try again"
_BUSY = "another process keeps it locked. End that process, or resume it if it is suspended"

_BY_ERRNO: dict[int | None, str] = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FULL,
    errno.EFBIG: _FULL,
    errno.EROFS: _READ_ONLY,
    errno.EACCES: _READ_ONLY,
    errno.EPERM: _READ_ONLY,
}
_BY_SQLITE_CODE = {
    sqlite3.SQLITE_FULL: _FULL,
    sqlite3.SQLITE_READONLY: _READ_ONLY,
    sqlite3.SQLITE_CANTOPEN: _READ_ONLY,
    sqlite3.SQLITE_PERM: _READ_ONLY,
    sqlite3.SQLITE_IOERR: _DISK,
    sqlite3.SQLITE_BUSY: _BUSY,
}


def sqlite_code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.ProgrammingError:
        raise
    except sqlite3.DatabaseError as error:
        advice = _BY_SQLITE_CODE.get(sqlite_code(error), _DAMAGED)
        raise StoreError(f"cannot use {path}: {advice}. (SQLite: {str(error)[:100]})") from error
    except OSError as error:
        advice = _BY_ERRNO.get(error.errno, f"{error.strerror}. Fix that, or set FUSE_HOME")
        raise StoreError(f"cannot use {path}: {advice}.") from error
