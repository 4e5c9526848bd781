"""The store's git index: each file's content and times as of the last snapshot.

Git compares it with the disk as quickly as `git status` does. A change goes to a new index file,
which the store commits together with the rest.
"""

import os
from collections.abc import Collection

from fuse_daemon.features.checkpoints.inside import journal
from fuse_daemon.features.checkpoints.inside.process import GitProcess, joined, split
from fuse_daemon.features.checkpoints.inside.store import CheckpointStore, StoreDamaged
from fuse_daemon.features.checkpoints.inside.versions import LINK, PACK_FROM_FILES

_FILES_PER_PACK = 10_000
_MAX_ARGUMENTS = 100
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
    """Git keeps one bit of a file's permissions; the state has those that are unusual."""
    usual, modes = store.state["usual"], store.state["modes"]
    by_kind = {"100644": f"{usual:o}", "100755": f"{usual | 0o111:o}", "120000": LINK}
    lines = (line.partition("\t") for line in split(listing.output()))
    return {
        path: f"{modes.get(path) or by_kind[entry[:6]]} {entry[7:47]}"
        for entry, _, path in lines
        if path in paths
    }


def update(
    store: CheckpointStore, removed: Collection[str], added: list[str], save: bool = True
) -> None:
    """Removing an entry first makes git read the file, whatever its times say."""
    last = store.current(store.state.get("index", "none"))
    store.state["index"] = f"index-{os.urandom(6).hex()}"
    new = store.incoming(f"current/{store.state['index']}")
    if os.path.exists(last):
        try:
            os.link(last, new)  # Git replaces an index, and never writes into it.
        except OSError:
            import shutil

            shutil.copy2(last, new)

    def run(*arguments: str, stdin: bytes = b"") -> None:
        pack = ("-c", "core.bigFileThreshold=0") if len(added) > PACK_FROM_FILES and save else ()
        store.git(*pack, "update-index", *arguments, stdin=stdin, GIT_INDEX_FILE=new)

    first: tuple[str, ...] = ("--force-write-index",)
    if len(removed) > _MAX_ARGUMENTS:
        run("--force-remove", "-z", "--stdin", stdin=joined(removed))
    else:
        first += ("--force-remove", *(f"./{path}" for path in removed), "--no-force-remove")
    # The time that git takes to fill one pack grows with the square of its files.
    step = _FILES_PER_PACK if save else len(added) + 1
    for start in range(0, max(len(added), 1), step):
        options = (*(() if start else first), *(() if save else ("--info-only",)), *_ADD)
        run(*options, stdin=joined(added[start : start + step]))
