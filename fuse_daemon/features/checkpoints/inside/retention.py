"""Bounds the store's size by dropping its oldest requests, and whatever only they needed."""

import os

from fuse_daemon.features.checkpoints.inside import journal
from fuse_daemon.features.checkpoints.inside.process import joined, split
from fuse_daemon.features.checkpoints.inside.store import CheckpointStore, remove_tree
from fuse_daemon.features.checkpoints.inside.versions import content_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuse_daemon.features.checkpoints.inside.store import Json

MAX_REQUESTS = 100
MAX_STORE_BYTES = 2 << 30
_COLLECT_AFTER_BYTES = 256 << 20


def is_over_hard_limit(store: CheckpointStore) -> bool:
    """The latest request is never dropped, so past this size it stops saving large changes."""
    return bool(store.state["bytes"] + store.state["added"] > 2 * MAX_STORE_BYTES)


def is_due(store: CheckpointStore) -> bool:
    state = store.state
    return bool(state["added"] >= _COLLECT_AFTER_BYTES or state["ended"] >= MAX_REQUESTS)


def trim(store: CheckpointStore) -> None:
    keep, steps = MAX_REQUESTS, list(journal.newest_first(store))
    while True:
        steps = _drop_old(store, steps, keep)
        _collect(store, steps)
        files = (f"{top}/{name}" for top, _, names in os.walk(store.path) for name in names)
        size = sum(os.lstat(file).st_size for file in files)
        if size <= MAX_STORE_BYTES or keep == 1:
            break
        remove_tree(f"{store.path}/damaged")
        keep = max(min(keep, len({step["request"] for step in steps})) // 2, 1)
    store.state |= {"bytes": size, "added": 0, "ended": 0}
    store.commit()


def _drop_old(store: CheckpointStore, steps: "list[Json]", keep: int) -> "list[Json]":
    wanted = {*list(dict.fromkeys(step["request"] for step in steps))[:keep]}
    wanted |= {*store.state["requests"], (journal.last_revert(store) or {}).get("request")}
    dropped = [step for step in reversed(steps) if step["request"] not in wanted]
    for loop, seq in {step["loop"]: step["seq"] or 0 for step in dropped}.items():
        journal.cover_from(store, loop, max(seq + 1, journal.covered_from(store, loop) or 0))
    store.commit()
    for step in dropped:
        store.remove(f"steps/{step['loop']}/{step['number']}.json")
    return [step for step in steps if step["request"] in wanted]


def _collect(store: CheckpointStore, steps: "list[Json]") -> None:
    indexed = (line.partition("\t") for line in split(store.git("ls-files", "-z", "--stage")))
    wanted = {entry[7:47] for entry, _, path in indexed if path not in store.state.get("edits", ())}
    for name in ("unindexed", "edits"):
        wanted |= {content_id(version) for _, version in store.state.get(name, {}).values()}
    for step in steps:
        for change in step["changes"].get("files", {}).values():
            wanted.update(map(content_id, change))
    for name in set(store.names("copies")) - wanted:
        store.remove(f"copies/{name}")
    listing = store.git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)")
    held = set(listing.decode().split())
    if held <= wanted:
        return
    folders = (f"git/objects/{folder}" for folder in store.names("git/objects"))
    old = {f"{folder}/{name}" for folder in folders for name in store.names(folder)}
    pack = ("pack-objects", "-q", "--window=0", store.incoming("git/objects/pack/pack"))
    name = store.git(*pack, stdin=joined(held & wanted, "\n")).decode().strip()
    store.commit()
    for path in old:
        if name not in path:
            store.remove(path)
