"""Sums up a conversation's steps: its files with their patches, and its commits."""

import os
import re

from fuse_daemon.features.checkpoints.inside import journal
from fuse_daemon.features.checkpoints.inside.process import joined, split
from fuse_daemon.features.checkpoints.inside.repository import SYMBOLIC, Repository, index_entries
from fuse_daemon.features.checkpoints.inside.store import CheckpointStore
from fuse_daemon.features.checkpoints.inside.versions import LINK, Contents, content_id, is_unsaved

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuse_daemon.features.checkpoints.inside.store import Json

_PATHS_PER_STEP = 100


def report(
    store: CheckpointStore, repository: Repository | None, steps: "list[Json]", limit: int
) -> "Json":
    own = [step for step in steps if step["source"] != "outside"]
    net = journal.net_changes(own)
    outside = journal.net_changes([step for step in steps if step["source"] == "outside"])
    changes = outside.get("files", {}) | net.get("files", {})
    ignored = {path for step in steps for path in step["ignored"]}
    sources: dict[str, set[str]] = {}
    for step in steps:
        for path in step["changes"].get("files", ()):
            sources.setdefault(path, set()).add(step["source"])
    # Ignored files are where people keep secrets, so their contents are never shown.
    public = {path: change for path, change in changes.items() if path not in ignored}
    # git names files from the repository's top, and `git apply` silently skips those it misses.
    prefix = f"{store.workspace}/".removeprefix(f"{repository.top}/") if repository else ""
    contents = Contents(store, repository.lender if repository else "")
    patches, cut = _patches(store, contents, public, prefix, limit)
    untracked = _untracked(store, repository, steps, public, prefix)
    files = [
        {
            "path": path,
            "status": "added" if not old else "modified" if new else "deleted",
            "ignored": path in ignored,
            "untracked": path in untracked,
            "saved": not (is_unsaved(old) or is_unsaved(new)),
            "by_calls": path in net.get("files", ()),
            "outside": not sources[path].isdisjoint(("outside", "mixed")),
            "shared": "shared" in sources[path],
        }
        | patches.get(path, {})
        for path, (old, new) in sorted(changes.items())
    ]
    refs = net.get("refs", {})
    return {
        "files": files,
        "cut": cut,
        "commits": _commits(repository, own, refs),
        "dropped_commits": _dropped_commits(repository, refs),
        "refs": [{"name": name, "old": old, "new": new} for name, (old, new) in refs.items()],
        "steps": [
            {name: step[name] for name in ("time", "source", "calls")}
            | {"paths": sorted(paths)[:_PATHS_PER_STEP]}
            for step in sorted(steps, key=lambda step: step["time"])
            if (paths := step["changes"].get("files", {}).keys() - ignored)
        ],
    }


def _untracked(
    store: CheckpointStore,
    repository: Repository | None,
    steps: "list[Json]",
    changes: "Json",
    prefix: str,
) -> set[str]:
    deleted = {path for path, (_, new) in changes.items() if not new}
    if not (repository and deleted):
        # A workspace that is gone may have had a repository.
        return set() if store.state.get("git") else deleted
    listed = set(index_entries(split(repository.index_listing()), {prefix + p for p in deleted}))
    listed.update(path for step in steps for path in step["changes"].get("index", ()))
    return {path for path in deleted if prefix + path not in listed}


def _dropped_commits(repository: Repository | None, refs: "Json") -> "list[Json]":
    old = [old for old, _ in refs.values() if old and SYMBOLIC not in old]
    if not (repository and old):
        return []
    new = [*(new for _, new in refs.values()), *repository.refs().values()]
    return repository.commits(old, [tip for tip in new if tip and SYMBOLIC not in tip]) or []


def _commits(repository: Repository | None, steps: "list[Json]", refs: "Json") -> "list[Json]":
    """Without those that were amended or taken back since."""
    made = {commit["id"]: commit for step in steps for commit in step["commits"]}
    old, new = ([c[n] for c in refs.values() if c[n] and SYMBOLIC not in c[n]] for n in (0, 1))
    lasting = repository.commits(new, old) if repository and made else None
    ids = made.keys() if lasting is None else {commit["id"] for commit in lasting}
    return [commit for name, commit in made.items() if name in ids]


def _patches(
    store: CheckpointStore, contents: Contents, changes: "Json", prefix: str, limit: int
) -> "tuple[Json, bool]":
    ids = {content_id(version) for change in changes.values() for version in change} - {""}
    held = store.present(ids, **contents.variables)
    changes = {
        path: change
        for path, change in changes.items()
        if all(version is None or content_id(version) in held for version in change)
    }
    if not changes:
        return {}, False
    trees = [_tree(store, {path: c[side] for path, c in changes.items()}, side) for side in (0, 1)]
    compare = ("diff-tree", "-r", "--no-renames")
    patch = ("-p", "--binary", f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}")
    running = store.start(*compare, *patch, *trees, stdin=b"", **contents.variables)
    counts = split(store.git(*compare, "-z", "--numstat", *trees, stdin=b"", **contents.variables))
    whole = running.output(limit=limit + 1)
    # A file that became a link has two sections with the same first line.
    sections: dict[str, str] = {}
    for section in re.split(r"(?m)^(?=diff --git )", os.fsdecode(whole[:limit]))[1:]:
        header = section.partition("\n")[0]
        sections[header] = sections.get(header, "") + section
    patches, found = iter(sections.values()), {}
    for added, removed, path in (line.split("\t", 2) for line in counts):
        lines = {} if added == "-" else {"added": int(added), "removed": int(removed)}
        found[path] = lines | {"patch": next(patches, "")}
    return found, len(whole) > limit


def _tree(store: CheckpointStore, files: dict[str, str | None], side: int) -> str:
    def entry(path: str, version: str) -> str:
        mode, content = version.split()
        kind = "120000" if mode == LINK else "100755" if int(mode, 8) & 0o100 else "100644"
        return f"{kind} {content}\t{path}"

    index = store.incoming(f"scratch/index-{side}")
    entries = joined(entry(path, version) for path, version in files.items() if version)
    store.git(
        "update-index", "-z", "--replace", "--index-info", stdin=entries, GIT_INDEX_FILE=index
    )
    return store.git("write-tree", "--missing-ok", GIT_INDEX_FILE=index).decode().strip()
