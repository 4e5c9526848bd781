"""The store's git index: each file's content and times as of the last snapshot.

Git compares it with the disk as quickly as `git status` does. A change goes to a new index file,
which the store commits together with the rest.
"""

import os
from collections.abc import Collection
from functools import lru_cache

from fuse_daemon.features.checkpoints.inside import journal
from fuse_daemon.features.checkpoints.inside.process import GitProcess, joined, split, wait_for_all
from fuse_daemon.features.checkpoints.inside.store import CheckpointStore, StoreDamaged
from fuse_daemon.features.checkpoints.inside.versions import LINK, PACK_FROM_FILES

_FILES_PER_PACK = 10_000
_FILES_PER_PART = 1000
_MAX_PARTS = 8
_MAX_ARGUMENTS = 100
# Mode, id and stage, before the path.
_ENTRY_BYTES = 49
_ADD = ("--add", "--remove", "--replace", "-z", "--stdin")


def check_present(store: CheckpointStore) -> None:
    """Git takes a missing index for an empty one, and every file would then look new."""
    if "index" in store.state and not os.path.exists(store.current(store.state["index"])):
        raise StoreDamaged("its index is missing")
    if not store.state["requests"] or journal.died(store):
        store.check_objects()


def start_listing(store: CheckpointStore, paths: Collection[str]) -> GitProcess:
    only = paths if len(paths) <= _MAX_ARGUMENTS else ()
    return store.start("ls-files", "-z", "--stage", "--", *only)


def versions(store: CheckpointStore, listing: GitProcess, paths: Collection[str]) -> dict[str, str]:
    return _versions(store, split(listing.output()), paths)


def look_up(store: CheckpointStore, paths: Collection[str]) -> dict[str, str]:
    """The versions of a few files. Only the first look into each index starts git."""
    listing, lines = _whole_listing(store, store.state["index"]), []
    for ending in (b"\t%s\0" % os.fsencode(path) for path in paths):
        at = listing.find(ending)
        # A file's name may hold a tab too.
        while at >= 0 and at - listing.rfind(b"\0", 0, at) - 1 != _ENTRY_BYTES:
            at = listing.find(ending, at + 1)
        if at >= 0:
            lines += split(listing[at - _ENTRY_BYTES : at] + ending)
    return _versions(store, lines, paths)


@lru_cache(1)
def _whole_listing(store: CheckpointStore, index_name: str) -> bytes:
    return store.git("ls-files", "-z", "--stage")


def _versions(store: CheckpointStore, entries: list[str], paths: Collection[str]) -> dict[str, str]:
    """Git keeps one bit of a file's permissions; the state has those that are unusual."""
    usual, modes = store.state["usual"], store.state["modes"]
    by_kind = {"100644": f"{usual:o}", "100755": f"{usual | 0o111:o}", "120000": LINK}
    lines = (line.partition("\t") for line in entries)
    return {
        path: f"{modes.get(path) or by_kind[entry[:6]]} {entry[7:47]}"
        for entry, _, path in lines
        if path in paths
    }


def create(store: CheckpointStore, paths: Collection[str]) -> None:
    """Makes the first index, and saves no content.

    Git hashes on one core, so several gits each index a part of the sorted paths. An index of
    version 2 is a header, the entries in that order, and a checksum, so the parts can be joined.
    """
    import hashlib  # Slow to import.

    ordered = sorted(paths, key=os.fsencode)
    size = max(_FILES_PER_PART, -(-len(ordered) // min(os.cpu_count() or 1, _MAX_PARTS)))
    options = ("update-index", "--index-version=2", "--force-write-index", "--info-only", *_ADD)
    running = {}
    for start in range(0, len(ordered), size):
        part, listed = store.incoming(f"scratch/part-{start}"), ordered[start : start + size]
        running[part] = store.start(*options, stdin=joined(listed), GIT_INDEX_FILE=part)
    wait_for_all(running.values())
    count, entries = 0, []
    for part in running:
        with open(part, "rb") as file:
            content = file.read()
        os.unlink(part)
        count += int.from_bytes(content[8:12])
        entries.append(content[12:-20])
    whole = b"".join([b"DIRC", (2).to_bytes(4), count.to_bytes(4), *entries])
    with open(_new_index(store), "wb") as file:
        file.writelines([whole, hashlib.sha1(whole).digest()])


def update(store: CheckpointStore, removed: Collection[str], added: list[str]) -> None:
    """Removing an entry first makes git read the file, whatever its times say."""
    last = store.current(store.state.get("index", "none"))
    new = _new_index(store)
    if os.path.exists(last):
        try:
            os.link(last, new)  # Git replaces an index, and never writes into it.
        except OSError:
            import shutil

            shutil.copy2(last, new)

    def run(*arguments: str, stdin: bytes = b"") -> None:
        pack = ("-c", "core.bigFileThreshold=0") if len(added) > PACK_FROM_FILES else ()
        store.git(*pack, "update-index", *arguments, stdin=stdin, GIT_INDEX_FILE=new)

    first: tuple[str, ...] = ("--force-write-index",)
    if len(removed) > _MAX_ARGUMENTS:
        run("--force-remove", "-z", "--stdin", stdin=joined(removed))
    else:
        first += ("--force-remove", *(f"./{path}" for path in removed), "--no-force-remove")
    # The time that git takes to fill one pack grows with the square of its files.
    for start in range(0, max(len(added), 1), _FILES_PER_PACK):
        run(*(() if start else first), *_ADD, stdin=joined(added[start : start + _FILES_PER_PACK]))


def _new_index(store: CheckpointStore) -> str:
    store.state["index"] = f"index-{os.urandom(6).hex()}"
    return store.incoming(f"current/{store.state['index']}")
