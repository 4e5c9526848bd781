"""Works out what taking back some steps means today.

Steps are reversed newest first. A value goes back only while it is what the step left, so whatever
the user or another task did since stops the way back at that point.
"""

import os
from collections.abc import Iterable

from fuse_daemon.features.checkpoints.inside import journal, versions
from fuse_daemon.features.checkpoints.inside.process import split
from fuse_daemon.features.checkpoints.inside.repository import (
    SYMBOLIC,
    Repository,
    differences,
    head_commit,
    index_entries,
)
from fuse_daemon.features.checkpoints.inside.scan import PARTIAL_FILE, ancestors
from fuse_daemon.features.checkpoints.inside.store import CheckpointStore
from fuse_daemon.features.checkpoints.inside.versions import Contents, content_id, is_unsaved

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuse_daemon.features.checkpoints.inside.store import Json

UNSAVED = "too large or unreadable, so not in the checkpoint"
MISSING = "its content is gone from the checkpoint store, or `git gc` has dropped it"
PRUNED = "`git gc` has dropped what it pointed to"
SHARED = "changed while another task's command ran too"
_EDITED = "edited since"
_MOVED = "moved since"
_CHECKOUT_MOVED = "another commit is checked out now"
_UNCERTAIN = {
    "outside": "changed during the request, but outside any call",
    "shared": SHARED,
    "mixed": _EDITED,
}
_GITLINK = "160000"


class Plan:
    """What a revert would do.

    `changes` has each value as it is now and as it will be. `left` says why the others stay.
    """

    def __init__(
        self,
        store: CheckpointStore,
        repository: Repository | None,
        steps: "list[Json]",
        everything: bool,
    ) -> None:
        self._store, self._repository = store, repository
        self.contents = Contents(store, repository.lender if repository else "")
        taken = [s for s in steps if everything or s["source"] not in journal.UNCERTAIN]
        taken = taken if everything else _with_hard_links(taken, steps)
        self._now = self._read_now(taken)
        self._target = {part: dict(values) for part, values in self._now.items()}
        self.left: dict[tuple[str, str], str] = {}
        # Names that also changed when none of the loop's calls, or not only those, were running.
        self.marks = {
            (part, name): _UNCERTAIN[step["source"]]
            for step in steps
            for part, changed in step["changes"].items()
            for name in changed
            if step["source"] in journal.UNCERTAIN
        }
        self._objects = self._present_objects(taken)
        for step in reversed(taken):
            whole = self._reverse_files(step["changes"].get("files", {}))
            if repository and "head" in step:
                self._reverse_git(step, whole, repository.checked_out_elsewhere())
        self._check_files()
        parts = {part: differences(now, self._target[part]) for part, now in self._now.items()}
        self.changes = {part: changed for part, changed in parts.items() if changed}
        self.head = [head_commit(self._now["refs"]), head_commit(self._target["refs"])]
        self._explain(taken, everything)

    def _read_now(self, steps: "list[Json]") -> "Json":
        store, repository = self._store, self._repository
        latest: Json = {"files": {}, "index": {}}
        for step in steps:
            for part in latest:
                latest[part] |= step["changes"].get(part, {})
        now: Json = {"refs": {}, "index": {}, "progress": {}}
        now["files"] = {
            path: versions.version_on_disk(store, path, read=not is_unsaved(new))
            for path, (_, new) in latest["files"].items()
        }
        if repository and any("head" in step for step in steps):
            now |= {"refs": repository.refs(), "progress": repository.progress()}
            if paths := set(latest["index"]):
                now["index"] = index_entries(split(repository.index_listing()), paths)
        return now

    def _present_objects(self, steps: "list[Json]") -> set[str]:
        wanted = {
            name
            for step in steps
            for part in ("refs", "index", "progress")
            for key, (old, _) in step["changes"].get(part, {}).items()
            for name in _objects_of(part, key, old)
        }
        repository = self._repository
        return self._store.present(wanted, **repository.variables) if repository else set()

    def _reverse_files(self, changes: "Json") -> bool:
        """Whether all of them went back."""
        files, whole = self._target["files"], True
        for path, (old, new) in changes.items():
            if files[path] == old:
                continue
            if is_unsaved(old) or (is_unsaved(new) and files[path] is not None):
                reason = UNSAVED
            elif files[path] == new or is_unsaved(new):
                files[path] = old
                continue
            else:
                reason = _EDITED
            self.left.setdefault(("files", path), reason)
            whole = False
        return whole

    def _reverse_git(self, step: "Json", files_went_back: bool, elsewhere: list[str]) -> None:
        """HEAD, its branch, the index and a merge go back together or not at all.

        Otherwise the user's next commit would hold changes that nobody made.
        """
        changes, refs = step["changes"], self._target["refs"]
        moves = changes.get("refs", {})
        trial = dict(refs)
        for name, (old, new) in moves.items():
            if name in elsewhere or (old or "").removeprefix(SYMBOLIC) in elsewhere:
                self.left.setdefault(("refs", name), "checked out in another work tree")
            else:
                self._reverse(trial, "refs", name, old, new)
        # A revert that was cut short may have moved a branch, and not yet HEAD.
        expected = [*step["head"], *(old for old, _ in moves.values() if old)]
        together = head_commit(refs) in expected and head_commit(trial) == step["head"][0]
        if not together:
            for name in ("HEAD", refs.get("HEAD", "").removeprefix(SYMBOLIC)):
                if trial.get(name) != refs.get(name):
                    trial[name] = refs.get(name)
                    self.left.setdefault(("refs", name), _CHECKOUT_MOVED)
        self._target["refs"] = trial
        for part in ("index", "progress"):
            for name, (old, new) in changes.get(part, {}).items():
                if part == "progress" and name == "stash":
                    self._reverse_stash(old, new, elsewhere, may_drop=files_went_back)
                elif together:
                    self._reverse(self._target[part], part, name, old, new)
                else:
                    self.left.setdefault((part, name), _CHECKOUT_MOVED)

    def _reverse(self, values: "Json", part: str, name: str, old: object, new: object) -> None:
        if values.get(name) == old:
            return
        if values.get(name) != new:
            self.left.setdefault((part, name), _MOVED if part == "refs" else "changed since")
        elif not self._objects.issuperset(_objects_of(part, name, old)):
            self.left[part, name] = PRUNED
        else:
            values[name] = old

    def _reverse_stash(
        self, old: list[str], new: list[str], elsewhere: list[str], may_drop: bool
    ) -> None:
        entries = list(self._target["progress"]["stash"])
        for entry in set(new).difference(old).intersection(entries):
            if _stashed_on(entry) in elsewhere:
                self.left["progress", "stash"] = "made in another work tree"
            elif may_drop:
                entries.remove(entry)
            else:
                self.left["progress", "stash"] = "it holds changes to a file that stays"
        for position, entry in enumerate(old):
            if entry not in new and entry not in entries:
                if entry.split()[0] in self._objects:
                    entries.insert(sum(earlier in entries for earlier in old[:position]), entry)
                else:
                    self.left["progress", "stash"] = PRUNED
        self._target["progress"]["stash"] = entries

    def _check_files(self) -> None:
        now, target = self._now["files"], self._target["files"]
        written = {path for path, version in target.items() if version and version != now[path]}
        deleted = {path for path, version in target.items() if not version and now[path]}
        available = self.contents.available(content_id(target[path]) for path in written)
        for path in written:
            reason = "" if content_id(target[path]) in available else MISSING
            if reason := reason or ("" if now[path] else _obstacle(path, deleted)):
                self.left["files", path], target[path] = reason, now[path]

    def _explain(self, taken: "list[Json]", everything: bool) -> None:
        first: dict[tuple[str, str], object] = {}
        for step in reversed(taken):
            for part, changed in step["changes"].items():
                first |= {(part, name): old for name, (old, _) in changed.items()}
        for key, reason in list(self.left.items()):
            if self._target[key[0]].get(key[1]) == first[key]:
                del self.left[key]
            elif reason not in (UNSAVED, MISSING, PRUNED):
                self.left[key] = self.marks.get(key, reason)
        if not everything:
            self.left = {
                key: mark for key, mark in self.marks.items() if key not in first
            } | self.left


def _with_hard_links(taken: "list[Json]", steps: "list[Json]") -> "list[Json]":
    """A file tool names one path, but changes the file under each of its names."""

    def edits(step: "Json") -> "Json":
        files = step["changes"].get("files", {})
        return {path: (versions.inode(path), *c) for path, c in files.items() if all(c)}

    if not (others := [step for step in steps if step["source"] in journal.UNCERTAIN]):
        return taken
    named = {edit: path for step in taken for path, edit in edits(step).items() if edit[0]}
    more = []
    for step in others:
        if files := {p: edit[1:] for p, edit in edits(step).items() if named.get(edit, p) != p}:
            more.append({"number": step["number"], "changes": {"files": files}})
    return sorted([*taken, *more], key=lambda step: step["number"])


def _objects_of(part: str, name: str, value: object) -> Iterable[str]:
    """The objects of the workspace's repository that a value of git's state points to."""
    if isinstance(value, list):
        return [entry.split()[0] for entry in value]
    if not isinstance(value, str) or value.startswith(SYMBOLIC):
        return []
    if part == "refs":
        return [value]
    return [entry.split()[2] for entry in value.split(",") if _GITLINK not in entry.split()]


def _stashed_on(entry: str) -> str:
    """Work trees share the stash. An entry's message starts with `On NAME:` or `WIP on NAME:`."""
    return "refs/heads/" + entry.partition("\t")[2].partition(":")[0].rpartition(" ")[2]


def _obstacle(path: str, deleted: set[str]) -> str:
    """What keeps a file from coming back, once the plan's deletions are done."""
    for folder in (folder[:-1] for folder in ancestors(path)):
        if folder in deleted:
            return ""
        if os.path.islink(folder):
            return "a symbolic link is in the way"
        if os.path.lexists(folder) and not os.path.isdir(folder):
            return "something else is there now"
    for top, folders, names in os.walk(path):
        links = [name for name in folders if os.path.islink(f"{top}/{name}")]
        if any(f"{top}/{n}" not in deleted and n != PARTIAL_FILE for n in names + links):
            return "something else is there now"
    return ""
