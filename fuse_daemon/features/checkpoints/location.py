"""Where checkpoint stores lie in fuse's home, and when they are removed."""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from fuse_daemon.core.folder_identity import folder_identity
from fuse_daemon.core.worktrees import is_in_a_tree
from fuse_daemon.features.checkpoints.inside.liveness import last_seen

# A new format gets a new folder.
_FOLDER = "checkpoints/v2"
_OLDER_FOLDER = "checkpoints/v1"
_FOLDER_MARK = "folder-"
_DELETED = "deleted"
MAX_TOTAL_BYTES = 10 << 30
KEEP_DAYS = 30
_MEASURE_EVERY_SECONDS = 3600


class DiskUse(Struct, frozen=True):
    workspaces: int
    bytes: int


def store_of(fuse_home: Path, workspace: Path) -> Path:
    """Moves a store of the older format into place; the helper converts it at its next use."""
    name, home = _store_name(workspace), fuse_home.resolve()
    store = home / _FOLDER / name
    if not store.exists() and (older := home / _OLDER_FOLDER / name).exists():
        with suppress(OSError):
            store.parent.mkdir(exist_ok=True)
            older.rename(store)
    # A work tree of fuse's keeps its store when it is removed and made again.
    if (identity := folder_identity(workspace)) and not is_in_a_tree(workspace):
        if not (store / f"{_FOLDER_MARK}{identity}").exists():
            if _replaces_deleted(store, workspace):
                _hand_over(store, workspace)
            else:
                _set_aside(store)
        if not store.exists():
            _follow_rename(store, identity)
    return store


def has_steps(fuse_home: Path, workspace: Path, loop_id: str) -> bool:
    return (fuse_home / _FOLDER / _store_name(workspace) / "steps" / loop_id).exists()


def adopt(fuse_home: Path, workspace: Path, loop_id: str) -> None:
    """Gives a folder the store of the one that it replaced, when the user moves a loop into it."""
    store = store_of(fuse_home, workspace)
    for steps in store.parent.glob(f"{store.name}-*/steps/{loop_id}"):
        with suppress(OSError):
            steps.parents[1].rename(store)
            _hand_over(store, workspace)


def mark_folder(store: Path, workspace: Path) -> None:
    """Records whose store it is, so that it is found again when the workspace is renamed."""
    if identity := folder_identity(workspace):
        (store / f"{_FOLDER_MARK}{identity}").touch()


def _store_name(workspace: Path) -> str:
    return hashlib.sha256(os.fsencode(workspace)).hexdigest()[:24]


def _replaces_deleted(store: Path, workspace: Path) -> bool:
    """A renamed folder still needs its store, and one with files may be another project."""
    with suppress(OSError):
        return (store / _DELETED).exists() and not os.listdir(workspace)
    return False


def _hand_over(store: Path, workspace: Path) -> None:
    with suppress(OSError):
        for mark in store.glob(f"{_FOLDER_MARK}*"):
            mark.unlink()
        mark_folder(store, workspace)
        (store / _DELETED).unlink(missing_ok=True)


def _set_aside(store: Path) -> None:
    """Frees the path of an earlier folder's store, which that folder finds again by its mark."""
    if (mark := next(store.glob(f"{_FOLDER_MARK}*"), None)) and not _in_use(store):
        with suppress(OSError):
            store.rename(store.with_name(f"{store.name}-{mark.name}"))


def _follow_rename(store: Path, identity: str) -> None:
    for mark in store.parent.glob(f"*/{_FOLDER_MARK}{identity}"):
        # A store that a later folder at the old path has used holds that folder's files too.
        if len(list(mark.parent.glob(f"{_FOLDER_MARK}*"))) == 1 and not _in_use(mark.parent):
            with suppress(OSError):
                mark.parent.rename(store)


def disk_use(fuse_home: Path) -> DiskUse:
    stores = list(_stores(fuse_home))
    return DiskUse(len(stores), sum(map(_size, stores)))


def forget(fuse_home: Path, loop_id: str) -> None:
    """Drops a loop's checkpoints, and with a workspace's last loop its whole store."""

    def drop(store: Path) -> bool:
        shutil.rmtree(store / "steps" / loop_id, ignore_errors=True)
        for name in (f"loops/{loop_id}.json", f"undone/{loop_id}"):
            (store / name).unlink(missing_ok=True)
        return not any(store.glob("steps/*")) and not any(store.glob("loops/*"))

    for store in _stores(fuse_home):
        if (store / "steps" / loop_id).exists() or (store / f"loops/{loop_id}.json").exists():
            _remove_if(store, drop)


def expire(fuse_home: Path) -> None:
    """Drops the stores that were unused for long, and the least recently used past the limit."""
    stamp, total = fuse_home / "checkpoints/measured", 0
    with suppress(OSError):
        due = not stamp.exists() or time.time() - stamp.stat().st_mtime > _MEASURE_EVERY_SECONDS
        if due:
            stamp.touch()
        used = {store: store.stat().st_mtime for store in _stores(fuse_home)}
        for rank, store in enumerate(sorted(used, key=used.__getitem__, reverse=True)):
            total += _size(store) if due else 0
            if time.time() - used[store] > KEEP_DAYS * 86400 or (rank and total > MAX_TOTAL_BYTES):
                _remove_if(store, lambda store: not _in_use(store))


def _stores(fuse_home: Path) -> Iterator[Path]:
    for folder in (_FOLDER, _OLDER_FOLDER):
        yield from (fuse_home / folder).glob("*/")


def _remove_if(store: Path, condition: Callable[[Path], bool]) -> None:
    with suppress(OSError), open(store / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if condition(store):
            shutil.rmtree(store, ignore_errors=True)


def _in_use(store: Path) -> bool:
    return any(last_seen(str(request)) is None for request in store.glob("running/*"))


def _size(store: Path) -> int:
    total = 0
    for folder, _, names in os.walk(store):
        for name in names:
            with suppress(OSError):
                total += os.lstat(f"{folder}/{name}").st_blocks * 512
    return total
