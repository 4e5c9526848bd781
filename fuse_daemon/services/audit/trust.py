"""The keys of other machines whose prunes count here. Each is an empty file named after the key."""

import re
from pathlib import Path

from fuse_daemon.core.errors import BadRequest, NotFound
from fuse_daemon.core.private_files import replace_whole
from fuse_daemon.services.store.failures import explained

_FOLDER = "trusted.v1"


def trusted_keys(folder: Path) -> tuple[str, ...]:
    with explained(folder):
        return tuple(sorted(path.name for path in folder.glob(f"{_FOLDER}/*")))


def trust(folder: Path, key: str) -> None:
    with explained(folder):
        replace_whole(_file(folder, key), b"")


def revoke(folder: Path, key: str) -> None:
    if not (file := _file(folder, key)).exists():
        raise NotFound(f"key {file.name} is not trusted here, so there is nothing to revoke.")
    with explained(folder):
        file.unlink()


def _file(folder: Path, key: str) -> Path:
    if not re.fullmatch("[0-9a-f]{64}", key := key.strip().lower()):
        raise BadRequest("a key is 64 hex digits. `fuse audit verify` prints a machine's keys.")
    return folder / _FOLDER / key
