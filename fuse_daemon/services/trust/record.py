"""The stored record of one trusted folder: `<fuse_home>/trust/<name>.json`."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.folder_identity import folder_identity
from fuse_daemon.core.private_files import file_name, replace_whole
from fuse_daemon.core.repository import main_work_tree, repository_root

VERSION = 1


class TrustPin(Struct, frozen=True):
    """One approved definition. It holds no command, as a key may be written in one."""

    # The folder that defines it, from the root.
    folder: str
    # A hook's event, or `server`.
    kind: str
    # A hook's matcher, or a server's name.
    name: str
    digest: str
    guards: bool = False


class TrustRecord(Struct, frozen=True):
    version: int
    root: str
    # Another folder at the same path, such as a new clone, is not the one that was trusted.
    identity: str
    pins: tuple[TrustPin, ...]


def is_trusted(fuse_home: Path, workspace: Path, user_home: Path) -> bool:
    """Whether the user has run `fuse trust` in this workspace's repository."""
    root = repository_root(Path(os.path.realpath(workspace)), user_home)
    return find_record(fuse_home, root) is not None


def find_record(fuse_home: Path, root: Path) -> TrustRecord | None:
    """A linked work tree with no record of its own has that of its main one."""
    if not os.path.isdir(fuse_home / "trust"):
        return None
    if record := _load(fuse_home, root):
        return record
    main = main_work_tree(root)
    return _load(fuse_home, main) if main else None


def save_record(fuse_home: Path, root: Path, pins: list[TrustPin]) -> None:
    record = TrustRecord(VERSION, _text(root), folder_identity(root), tuple(dict.fromkeys(pins)))
    try:
        replace_whole(_path(fuse_home, root), msgspec.json.format(msgspec.json.encode(record)))
    except OSError as error:
        raise FuseError(f"Cannot write to {fuse_home / 'trust'}: {error.strerror}.") from None


def remove_record(fuse_home: Path, root: Path) -> bool:
    """Returns whether there was one."""
    try:
        _path(fuse_home, root).unlink()
    except FileNotFoundError:
        return False
    return True


def _load(fuse_home: Path, root: Path) -> TrustRecord | None:
    """A record that is damaged, or of another version, trusts nothing."""
    with suppress(OSError, msgspec.DecodeError):
        record = msgspec.json.decode(_path(fuse_home, root).read_bytes(), type=TrustRecord)
        if record.version == VERSION and record.identity in ("", folder_identity(root)):
            return record
    return None


def _path(fuse_home: Path, root: Path) -> Path:
    return fuse_home / "trust" / f"{file_name(root.name, str(root))}.json"


def _text(path: Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
