"""Turns a store of format 1 into format 2, in place.

Format 1 has a file `loops/LOOP.json` with each request's snapshots `before` and `after`. A snapshot
is a git tree, and `extras` that give permissions and the files that were too large.
"""

import json
import os
import shutil

from fuse_daemon.features.checkpoints.inside import file_index, journal
from fuse_daemon.features.checkpoints.inside.process import GitFailure, split
from fuse_daemon.features.checkpoints.inside.recording import record
from fuse_daemon.features.checkpoints.inside.repository import Repository, differences
from fuse_daemon.features.checkpoints.inside.restore import write_file
from fuse_daemon.features.checkpoints.inside.scan import Scanner
from fuse_daemon.features.checkpoints.inside.store import CheckpointStore, StoreDamaged
from fuse_daemon.features.checkpoints.inside.versions import LINK, UNSAVED, Contents, content_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuse_daemon.features.checkpoints.inside.store import Json


def migrate(store: CheckpointStore, repository: Repository | None, scanner: Scanner) -> None:
    if not store.state["steps"]:
        try:
            _convert(store, repository, scanner)
        except (ValueError, LookupError, TypeError, FileNotFoundError, GitFailure) as error:
            raise StoreDamaged(f"its records cannot be read: {error}") from None
        store.commit()
    for name in ("git/index", "git/packed-refs", "new"):
        store.remove(name)
    for name in ("extras", "loops"):
        shutil.rmtree(f"{store.path}/{name}", ignore_errors=True)


def _convert(store: CheckpointStore, repository: Repository | None, scanner: Scanner) -> None:
    requests = [
        request | {"loop": name.removesuffix(".json")}
        for name in store.names("loops")
        for request in _load(store, f"loops/{name}")["requests"]
    ]
    if any("after" not in request for request in requests):
        record(store, repository, scanner)
    for request in sorted(requests, key=lambda request: request["time"]):
        before = _files(store, request["before"])
        after = _files(store, request["after"]) if "after" in request else _now(store, before)
        changes = differences(before, after)
        for path in _was_ignored(store, scanner, before, changes.keys() - before.keys()):
            changes[path][0] = UNSAVED
        step = {
            "loop": request["loop"],
            "request": os.urandom(8).hex(),
            "seq": None,
            "time": request["time"],
            "source": "call",
            "unfinished": request.get("unfinished", True),
            "changes": {"files": changes},
        }
        journal.append(store, step)
        journal.cover_from(store, request["loop"], 0)


def _load(store: CheckpointStore, name: str) -> "Json":
    with open(f"{store.path}/{name}") as file:
        return dict(json.load(file))


def _files(store: CheckpointStore, snapshot: "Json") -> dict[str, str]:
    extras = _load(store, f"extras/{snapshot['extras']}.json")
    files = dict.fromkeys(extras["left_out"], UNSAVED)
    for line in split(store.git("ls-tree", "-rz", snapshot["tree"])):
        facts, _, path = line.partition("\t")
        kind, _, blob = facts.split()
        mode = extras["modes"].get(path, extras["usual"] | (0o111 if kind == "100755" else 0))
        files[path] = f"{LINK if kind == '120000' else f'{mode:o}'} {blob}"
    return files


def _now(store: CheckpointStore, before: dict[str, str]) -> dict[str, str]:
    """The end of a request that never ended. Format 1 held no ignored data."""
    paths = set(split(store.git("ls-files", "-z")))
    files = file_index.versions(store, file_index.start_listing(store, paths), paths)
    files |= {path: UNSAVED for path in store.state["unindexed"] if path in before}
    return {
        p: version for p, version in files.items() if p in before or p not in store.state["data"]
    }


def _was_ignored(
    store: CheckpointStore, scanner: Scanner, before: dict[str, str], new: set[str]
) -> set[str]:
    """Files that may have been there all along, and only look new since a .gitignore changed."""
    if not new:
        return set()
    rules = {p: content_id(v) for p, v in before.items() if os.path.basename(p) == ".gitignore"}
    texts = dict(Contents(store, "").read(set(rules.values()) - {""}))
    tree = os.path.dirname(store.incoming("scratch/ignore-files/none"))
    for path, content in rules.items():
        write_file(f"{tree}/{path}", texts.get(content, b""), "600")
    try:
        return scanner.check_ignore(tree, new, "")
    finally:
        shutil.rmtree(tree)
