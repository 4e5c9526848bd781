"""Saves small edits to known files without rewriting the store's index, which is slow.

The state's `edits` hold the stamp and version of each such file, and overrule its entry in the
index. The next snapshot that has more to save moves them into the index.
"""

import os
import stat
import time

from fuse_daemon.features.checkpoints.inside import file_index, versions
from fuse_daemon.features.checkpoints.inside.repository import differences
from fuse_daemon.features.checkpoints.inside.retention import is_over_hard_limit
from fuse_daemon.features.checkpoints.inside.store import CheckpointStore

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuse_daemon.features.checkpoints.inside.store import Json

MAX_FILES = 100
# Of one snapshot.
MAX_BYTES = 1 << 20
_SECOND_NS = 1_000_000_000


def unchanged(store: CheckpointStore) -> set[str]:
    """The edited files that are still as they were saved."""
    return {path for path, (stamp, _) in store.state["edits"].items() if stamp == _stamp_of(path)}


def save(store: CheckpointStore, paths: set[str]) -> "Json | None":
    """Returns the changes. None, with nothing saved, unless each path is such an edit."""
    state, edits = store.state, store.state["edits"]
    if len(paths | edits.keys()) > MAX_FILES or (paths and is_over_hard_limit(store)):
        return None
    if any(path in state["data"] or path in state["unindexed"] for path in paths):
        return None
    if (size := _total_size(store, paths)) is None:
        return None
    old = {path: edits[path][1] for path in paths & edits.keys()}
    if rest := paths - old.keys():
        old |= file_index.look_up(store, rest)
    # What the store does not know may be hidden, so it is not even read.
    if old.keys() != paths:
        return None
    found = {path: file for path in paths if (file := _read(path))}
    if found.keys() != paths:
        return None
    for path, (stamp, mode, content) in found.items():
        edits[path] = [stamp, f"{mode} {versions.keep_content(store, content)}"]
        state["recent"].pop(path, None)
    changes = differences(old, {path: edits[path][1] for path in paths})
    state["added"] += size if changes else 0
    return changes


def _total_size(store: CheckpointStore, paths: set[str]) -> int | None:
    """None unless they are all plain files, and small."""
    try:
        found = [os.lstat(path) for path in paths]
    except OSError:
        return None
    size = sum(status.st_size for status in found)
    small = size <= MAX_BYTES and all(stat.S_ISREG(status.st_mode) for status in found)
    return size if small and all(versions.is_plain_path(store, path) for path in paths) else None


def _read(path: str) -> tuple[str, str, bytes] | None:
    """The file's stamp, mode and content. The stamp is empty if a next write might keep it."""
    now = time.time_ns()
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
                return None
            content = file.read(status.st_size)
    except OSError:
        return None
    tick = versions.TICK_NS if status.st_ctime_ns % _SECOND_NS else 2 * _SECOND_NS
    stamp = _stamp(status) if now - status.st_ctime_ns > tick else ""
    return stamp, versions.mode_of(status), content


def _stamp_of(path: str) -> str | None:
    try:
        return _stamp(os.lstat(path))
    except OSError:
        return None


def _stamp(status: os.stat_result) -> str:
    return f"{versions.signature(status)}-{status.st_ctime_ns}"
