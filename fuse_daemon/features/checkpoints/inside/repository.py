"""Reads the state of the workspace's own git repository: refs, HEAD, index, stash and a merge.

A command may have just written that repository's config, so git never runs with it here.
"""

import os
import re
import stat
from contextlib import suppress

from fuse_daemon.features.checkpoints.inside.process import GitFailure, joined, split
from fuse_daemon.features.checkpoints.inside.store import CheckpointStore, StoreDamaged, alternates

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuse_daemon.features.checkpoints.inside.store import Json

SYMBOLIC = "ref: "
# Holds what reverts have dropped.
DROPPED = "refs/fuse/dropped/"
# What a merge, rebase, cherry-pick or revert leaves while it waits for the user.
OPERATION_FILES = (
    *("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "MERGE_AUTOSTASH", "SQUASH_MSG", "AUTO_MERGE"),
    *("CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "rebase-merge", "rebase-apply"),
    "sequencer",
)
MAX_COMMITS = 200
_MAX_FILE_BYTES = 64 << 20
_REF_VALUE = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}|ref: refs/\S+")
# These mirror a server or belong to a tool. The stash is a list, and is read as one.
_NOT_COVERED = ("refs/remotes/", "refs/prefetch/", "refs/bisect/", "refs/stash", DROPPED)


class Repository:
    def __init__(self, store: CheckpointStore, top: str, git_dir: str, common_dir: str) -> None:
        self.store, self.top, self.git_dir, self.common_dir = store, top, git_dir, common_dir
        self.objects = f"{common_dir}/objects"
        self._sha256 = bool(re.search(r"(?im)^\s*objectformat\s*=\s*sha256", self._text("config")))

    @classmethod
    def find(cls, store: CheckpointStore, places: list[str]) -> "Repository | None":
        """`places` is what the daemon found when the request began; one may have come since."""
        own = f"{store.workspace}/.git"
        if os.path.isdir(own) and not os.path.islink(own):
            places = [store.workspace, own, own]
        if places and os.path.isdir(f"{places[2]}/objects"):
            usable = os.path.isfile(f"{places[1]}/HEAD")
            if usable and not os.path.exists(f"{places[2]}/reftable"):
                return cls(store, *places)
        return None

    @property
    def lender(self) -> str:
        """The folder of objects that the store can borrow contents from, if any."""
        return "" if self._sha256 else self.objects

    @property
    def variables(self) -> dict[str, str]:
        """For running git on this repository's index and objects, with the store's config."""
        own = f"{self.store.path}/{'git-sha256' if self._sha256 else 'git'}"
        # A split index keeps most of its entries in a file that git looks for there.
        for name in os.listdir(self.git_dir):
            if name.startswith("sharedindex.") and not os.path.lexists(f"{own}/{name}"):
                os.symlink(f"{self.git_dir}/{name}", f"{own}/{name}")
        return {
            "GIT_DIR": own,
            "GIT_WORK_TREE": self.top,
            "GIT_INDEX_FILE": f"{self.git_dir}/index",
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": alternates(self.objects),
            "GIT_SHALLOW_FILE": f"{self.common_dir}/shallow",
        }

    def git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return self.store.git("-C", self.top, *arguments, stdin=stdin, **self.variables)

    def refs(self, folder: str = "refs", skipped: tuple[str, ...] = _NOT_COVERED) -> dict[str, str]:
        # Loose refs first: `git pack-refs` writes the pack before it deletes them.
        loose = {name: self._text(name) for name in _files(self.common_dir, folder, skipped)}
        lines = (line.partition(" ") for line in self._text("packed-refs").split("\n"))
        packed = {name: value for value, _, name in lines if name.startswith(f"{folder}/")}
        found = packed | {name: value for name, value in loose.items() if value}
        found["HEAD"] = read_text(f"{self.git_dir}/HEAD").strip()
        return {
            name: value
            for name, value in found.items()
            if _REF_VALUE.fullmatch(value)
            and not (name.startswith(skipped) or name[-5:] == ".lock")
        }

    def checked_out_elsewhere(self) -> list[str]:
        """The branches of the other work trees, which belong to whoever works there."""
        folders = [self.common_dir]
        with suppress(OSError):
            folders += [entry.path for entry in os.scandir(f"{self.common_dir}/worktrees")]
        names = ("HEAD", "rebase-merge/head-name", "rebase-apply/head-name")
        heads = (read_text(f"{f}/{name}") for f in folders if f != self.git_dir for name in names)
        return sorted({head.strip().removeprefix(SYMBOLIC) for head in heads if "refs/" in head})

    def progress(self) -> "Json":
        """The stash's entries, oldest first, and the files of an operation that is under way."""
        lines = self._text("logs/refs/stash").split("\n")
        files = (file for name in OPERATION_FILES for file in _files(self.git_dir, name))
        return {
            "stash": [line.partition(" ")[2] for line in lines if line],
            "operation": {name: read_text(f"{self.git_dir}/{name}") for name in files},
        }

    def index_stamp(self) -> str:
        with suppress(OSError):
            if stat.S_ISREG((status := os.lstat(f"{self.git_dir}/index")).st_mode):
                return f"{status.st_ino}-{status.st_size}-{status.st_ctime_ns}"
        return ""

    def index_listing(self) -> bytes:
        return self.git("ls-files", "-z", "--stage", "-t") if self.index_stamp() else b""

    def in_workspace(self, entries: dict[str, str]) -> dict[str, str]:
        """Index entries, by their path in a workspace that may be a subfolder."""
        prefix = f"{self.store.workspace}/".removeprefix(f"{self.top}/")
        return {p[len(prefix) :]: entry for p, entry in entries.items() if p.startswith(prefix)}

    def commits(self, tips: list[str], known: list[str]) -> "list[Json] | None":
        """Those that `tips` reach and `known` do not, oldest first. None if git has lost some."""
        if not tips:
            return []
        known = list(self.store.present(set(known), **self.variables))
        asked = joined([*tips, *(f"^{commit}" for commit in known)], "\n")
        log = ("log", "-z", f"-{MAX_COMMITS}", "--topo-order", "--format=%H %<(200,trunc)%s")
        try:
            lines = self.git(*log, "--stdin", stdin=asked).decode(errors="replace").split("\0")
        except GitFailure:
            return None
        pairs = (line.partition(" ") for line in reversed(lines) if line)
        return [{"id": commit, "subject": subject.rstrip()} for commit, _, subject in pairs]

    def _text(self, name: str) -> str:
        return read_text(f"{self.common_dir}/{name}").strip()


def observe(store: CheckpointStore, repository: Repository | None) -> "tuple[Json, dict[str, str]]":
    """Saves the repository's state. Returns what changed, and the index entries to look at."""
    before = store.state.get("git")
    if repository is None:
        store.state["git"] = None
        return {}, {}
    now: Json = {
        "refs": repository.refs(),
        "elsewhere": repository.checked_out_elsewhere(),
        "progress": repository.progress(),
        "stamp": repository.index_stamp(),
        "staged": before and before["staged"],
    }
    old: dict[str, str] = {}
    new: dict[str, str] = {}
    if not before or before["stamp"] != now["stamp"]:
        # An index that git cannot read is the user's to repair, and stops nothing here.
        with suppress(GitFailure):
            old, new = _index_changes(store, repository.index_listing(), now)
    store.state["git"] = now
    to_examine = repository.in_workspace(dict.fromkeys(old, "") | new)
    if not before:
        return {}, to_examine
    refs = differences(before["refs"], now["refs"])
    changes = {
        "refs": {n: c for n, c in refs.items() if n not in before["elsewhere"] + now["elsewhere"]},
        "index": differences(old, new),
        "progress": differences(before["progress"], now["progress"]),
    }
    return {part: changed for part, changed in changes.items() if changed}, to_examine


def _index_changes(
    store: CheckpointStore, listing: bytes, state: "Json"
) -> tuple[dict[str, str], ...]:
    last = b""
    if state["staged"]:
        try:
            with open(store.current(state["staged"]), "rb") as file:
                last = file.read()
        except FileNotFoundError:
            raise StoreDamaged("its list of staged files is missing") from None
        if not state["staged"].endswith(f"-{len(last)}"):
            raise StoreDamaged("its list of staged files is cut short")
    if listing == last:
        return {}, {}
    state["staged"] = f"staged-{os.urandom(6).hex()}-{len(listing)}"
    with open(store.incoming(f"current/{state['staged']}"), "wb") as file:
        file.write(listing)
    old, new = split(last), split(listing)
    paths = {line.partition("\t")[2] for line in set(old).symmetric_difference(new)}
    return index_entries(old, paths), index_entries(new, paths)


def index_entries(lines: list[str], paths: set[str]) -> dict[str, str]:
    """Each path's `TAG MODE ID STAGE`. A path in conflict has several, joined by commas."""
    entries: dict[str, str] = {}
    for entry, _, path in (line.partition("\t") for line in lines):
        if path in paths:
            entries[path] = f"{entries[path]},{entry}" if path in entries else entry
    return entries


def differences(old: "Json", new: "Json") -> "Json":
    pairs = {name: [old.get(name), new.get(name)] for name in old.keys() | new.keys()}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def head_commit(refs: "Json") -> str | None:
    value: str | None = refs.get("HEAD")
    return refs.get(value.removeprefix(SYMBOLIC)) if value and SYMBOLIC in value else value


def read_text(path: str) -> str:
    """Empty unless it is a plain file: a link could lead to one that must not be stored."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            if stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                return os.fsdecode(os.read(descriptor, min(status.st_size, _MAX_FILE_BYTES)))
        finally:
            os.close(descriptor)
    return ""


def _files(root: str, name: str, skipped: tuple[str, ...] = ()) -> list[str]:
    try:
        mode = os.lstat(f"{root}/{name}").st_mode
        if not stat.S_ISDIR(mode):
            return [name] * stat.S_ISREG(mode)
        entries = [] if f"{name}/".startswith(skipped) else os.listdir(f"{root}/{name}")
    except OSError:
        return []
    return [file for entry in entries for file in _files(root, f"{name}/{entry}", skipped)]
