"""Saves the files that changed since the last snapshot, and returns their old and new versions.

Besides the index, the state holds:
- `usual`, `modes`: the usual permissions, and those of the files that have others.
- `recent`: the files so young that git, which may compare whole seconds, could miss a change.
- `data`: the size of each saved file that counts against the budget for ignored data.
- `unindexed`: signature and version of the large files that are copied, and of what is unsaved.
- `rebuildable`: the ignored folders that a marker shows to be a tool's output.
- `edits`: see `edits.py`.
"""

import errno
import os
import stat
import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

from fuse_daemon.features.checkpoints.inside import budget, edits, file_index, versions
from fuse_daemon.features.checkpoints.inside.process import split
from fuse_daemon.features.checkpoints.inside.repository import Repository, differences
from fuse_daemon.features.checkpoints.inside.retention import is_over_hard_limit
from fuse_daemon.features.checkpoints.inside.scan import Scanner, ancestors
from fuse_daemon.features.checkpoints.inside.store import CheckpointStore
from fuse_daemon.features.checkpoints.inside.versions import UNSAVED, is_unsaved, signature

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuse_daemon.features.checkpoints.inside.store import Json

Files = dict[str, os.stat_result]

_BY_PATH = ("modes", "recent", "data", "unindexed", "edits")
_RECENT_NS = 1_100_000_000
_COPY_FROM_BYTES = 1 << 20
# The event log is on the same disk, and must be able to record the failure.
_SPARE_BYTES = 1 << 20


class Snapshot:
    def __init__(
        self, store: CheckpointStore, repository: Repository | None, scanner: Scanner
    ) -> None:
        self._store, self._repository, self._scanner = store, repository, scanner
        self._state, self._started = store.state, time.time_ns()
        self._examined_at = self._started
        self._first = "index" not in store.state
        for name in _BY_PATH:
            self._state.setdefault(name, {})
        self._state.setdefault("rebuildable", [])
        # The paths among the changes that git ignores.
        self.ignored: set[str] = set()

    def take(
        self, tracked: dict[str, str], also: Collection[str] = (), search: bool = True
    ) -> "Json":
        """`tracked` are changed entries of the user's index. Their files count in any folder.

        Without `search`, it looks at those and `also` alone.
        """
        store, state, scanner = self._store, self._state, self._scanner
        file_index.check_present(store)
        was_hidden, state["hidden"] = state.get("hidden", scanner.hidden), scanner.hidden
        if was_hidden != scanner.hidden:
            self._drop_hidden()
        if not state["requests"]:
            self._reconsider()
        unindexed = state["unindexed"]
        skipped = {*state["rebuildable"], *(path for path in unindexed if path.endswith("/"))}
        written = scanner.ask_watch(skipped) if search else None
        more_to_check = tracked or also or was_hidden != scanner.hidden
        if written is not None and not more_to_check:
            changes = edits.save(store, written)
            if changes is not None:
                return changes
        known, unknown, rebuildable = scanner.scan(skipped) if search else (set(), set(), [])
        state["rebuildable"] = [*filter(os.path.isdir, state["rebuildable"]), *rebuildable]
        # Once a file leaves the user's index, `git gc` may drop the content that was borrowed.
        named, edited = {*tracked, *also}, state["edits"]
        known |= (named & edited.keys()) | scanner.not_hidden(named - edited.keys())
        if search:
            known |= self._changed_again() | unindexed.keys() | edited.keys()
        same = {path for path, (old, _) in unindexed.items() if _signature(path) == old}
        paths = (known | unknown) - same - edits.unchanged(store)
        if not (self._first or unknown) and (changes := edits.save(store, paths)) is not None:
            return changes
        paths |= edited.keys()

        # Git reads each file after this, so only a later write can be missed.
        self._examined_at = time.time_ns()
        files = self._examine(paths)
        state.setdefault("usual", _usual_mode(files))
        old = file_index.versions(store, file_index.start_listing(store, paths), paths)
        indexed = list(old)
        old |= {path: edited.pop(path)[1] for path in list(edited)}
        old |= {path: unindexed.pop(path)[1] for path in paths & unindexed.keys()}
        self.ignored = paths & state["data"].keys()
        for path in paths:
            for name in ("modes", "recent", "data"):
                state[name].pop(path, None)
        new = self._save(files, indexed, tracked, {p for p in files if p not in old})
        for folder in (path for path in paths if path.endswith("/") and os.path.isdir(path)):
            self._leave_out(folder)
        new |= {path: version for path, (_, version) in unindexed.items() if path not in same}
        if self._first:
            return {}

        changes = differences(old, new)
        # A file that was out of sight may have been there all along.
        appeared = {path for path in changes if path not in old}
        unseen = scanner.matching(was_hidden, appeared) if was_hidden != scanner.hidden else set()
        for path in appeared:
            if scanner.is_always_rebuildable(path) or not skipped.isdisjoint(ancestors(path)):
                unseen.add(path)
        return {path: change for path, change in changes.items() if path not in unseen}

    def _save(
        self, files: Files, indexed: list[str], tracked: dict[str, str], unknown: set[str]
    ) -> dict[str, str]:
        store, state = self._store, self._state
        borrowed = self._borrow(files, tracked) if self._first and tracked else set()
        if self._first and tracked:
            indexed = list((files.keys() & tracked.keys()) - borrowed)
        sizes = {path: status.st_size for path, status in files.items() if path not in borrowed}
        unreadable = {p for p in sizes if not _is_link(files[p]) and not os.access(p, os.R_OK)}
        untracked = (sizes.keys() & (unknown | self.ignored)) - {p for p in tracked if tracked[p]}
        groups = budget.ignored_groups(self._scanner, untracked)
        self.ignored = (self.ignored - sizes.keys()) | groups.keys()
        large = {path for path, size in sizes.items() if size > budget.MAX_FILE_BYTES}
        data = {path: sizes[path] for path in (groups.keys() | large) - unreadable}
        sources = {path: sizes[path] for path in sizes.keys() - data.keys() - unreadable}
        room = budget.MAX_DATA_BYTES - sum(state["data"].values())
        full = is_over_hard_limit(store)
        left_out, folders = set(unreadable), set[str]()
        for candidates, max_files, max_bytes in (
            (sources, budget.MAX_FILES, budget.MAX_FILE_BYTES if full else budget.MAX_BYTES),
            (data, budget.MAX_DATA_FILES - len(state["data"]), 0 if full else room),
        ):
            too_much, whole = budget.leave_out(candidates, groups, max_files, max_bytes)
            left_out, folders = left_out | too_much, folders | whole
        for path in folders | left_out:
            if path not in unknown or folders.isdisjoint(ancestors(path)):
                self._leave_out(path)

        kept = sizes.keys() - left_out
        self._reserve(sum(sizes[path] for path in kept))
        state["data"] |= {path: data[path] for path in kept & data.keys()}
        copied = {path for path in kept & data.keys() if sizes[path] >= _COPY_FROM_BYTES}
        for path in copied:
            version = f"{versions.mode_of(files[path])} {versions.keep_copy(store, path)}"
            state["unindexed"][path] = [signature(files[path]), version]
        added = kept - copied
        if indexed or added or "index" not in state:
            file_index.update(store, indexed, sorted(added))
        for path in added | borrowed:
            self._note_status(path, files[path])
        if self._first or not added:
            return {}
        return file_index.versions(store, file_index.start_listing(store, added), added)

    def _borrow(self, files: Files, tracked: dict[str, str]) -> set[str]:
        """Indexes the tracked files without saving them. Returns those that git already has.

        Each is read, since a filter or line endings can make git's content differ from the file.
        """
        store, repository = self._store, self._repository
        paths = {p for p in files.keys() & tracked.keys() if os.access(p, os.R_OK)}
        paths = {path for path in paths if files[path].st_size <= budget.MAX_FILE_BYTES}
        if not repository or not repository.lender or not paths:
            return set()
        file_index.create(store, paths)
        ours = file_index.versions(store, file_index.start_listing(store, paths), paths)
        equal = {p: version[-40:] for p, version in ours.items() if version[-40:] in tracked[p]}
        present = store.present(set(equal.values()), **repository.variables)
        return {path for path, content in equal.items() if content in present}

    def _examine(self, paths: set[str]) -> Files:
        files: Files = {}
        plain = versions.plain_folders(self._store, {path.rpartition("/")[0] for path in paths})
        for path in paths:
            try:
                status = os.lstat(path)
            except OSError:
                continue
            is_file = stat.S_ISREG(status.st_mode) or _is_link(status)
            if is_file and path[0] != "/" and path.rpartition("/")[0] in plain:
                files[path] = status
        return files

    def _note_status(self, path: str, status: os.stat_result) -> None:
        mode, usual = status.st_mode & 0o777, self._state["usual"]
        if not _is_link(status) and mode != (usual | 0o111 if mode & 0o100 else usual):
            self._state["modes"][path] = f"{mode:o}"
        if (age := self._examined_at - status.st_ctime_ns) < _RECENT_NS:
            self._state["recent"][path] = status.st_ctime_ns if age > versions.TICK_NS else 0

    def _changed_again(self) -> set[str]:
        changed, recent = set(), self._state["recent"]
        for path, stamp in list(recent.items()):
            with suppress(OSError):
                if os.lstat(path).st_ctime_ns != stamp:
                    changed.add(path)
                elif self._started - stamp > _RECENT_NS:
                    del recent[path]
        return changed

    def _leave_out(self, path: str) -> None:
        self._state["unindexed"][path] = [now := _signature(path), f"{UNSAVED} {now}"]

    def _reconsider(self) -> None:
        """Between requests, what was left out gets another chance."""
        state = self._state
        state["rebuildable"] = sorted(self._scanner.ignored(state["rebuildable"]))
        for path, (old, version) in list(state["unindexed"].items()):
            if is_unsaved(version) and (not path.endswith("/") or _signature(path) != old):
                del state["unindexed"][path]

    def _drop_hidden(self) -> None:
        store, state = self._store, self._state
        known = [*split(store.git("ls-files", "-z")), *state["unindexed"]]
        hidden = self._scanner.matching(self._scanner.hidden, known)
        file_index.update(store, hidden, [])
        for name in _BY_PATH:
            state[name] = {path: fact for path, fact in state[name].items() if path not in hidden}

    def _reserve(self, size: int) -> None:
        disk = os.statvfs(self._store.path)
        if size > _SPARE_BYTES and size + _SPARE_BYTES > (free := disk.f_bavail * disk.f_frsize):
            cause = f"it needs {size / 1e6:.0f} MB, and fuse's home has {free / 1e6:.0f} MB free"
            raise OSError(errno.ENOSPC, cause)
        self._state["added"] += size


def _is_link(status: os.stat_result) -> bool:
    return stat.S_ISLNK(status.st_mode)


def _signature(path: str) -> str:
    try:
        return signature(os.lstat(path))
    except OSError:
        return ""


def _usual_mode(files: Files) -> int:
    modes = Counter(status.st_mode & 0o666 for status in files.values() if not _is_link(status))
    return modes.most_common(1)[0][0] if modes else 0o644
