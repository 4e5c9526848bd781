"""Small private JSON files that several processes share. Each function blocks."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

from fuse_daemon.core.errors import Unavailable
from fuse_daemon.core.events import Json
from fuse_daemon.core.private_files import make_private, replace_whole

_VERSION = 1


def read(path: Path, fix: str) -> Json:
    """`fix` tells the user what to do about a damaged file."""
    try:
        match json.loads(path.read_bytes()):
            case {"version": version, "entries": dict(entries)} if version == _VERSION:
                return entries
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise Unavailable(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError:
        pass
    raise Unavailable(f"{path} is damaged, or was not written by this version of fuse. {fix}")


@contextmanager
def editing(path: Path, fix: str) -> Iterator[Json]:
    """Saves what the block changes, all or nothing, with mode 0600."""
    try:
        make_private(path.parent)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            before = read(path, fix)
            yield (entries := deepcopy(before))
            if entries != before:
                replace_whole(path, json.dumps({"version": _VERSION, "entries": entries}).encode())
        finally:
            os.close(folder)
    except OSError as error:
        raise Unavailable(f"Cannot write {path}: {error.strerror}.") from None
