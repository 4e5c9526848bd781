"""Takes a snapshot: a git tree, and the extras that a tree cannot hold.

The extras are `modes` (permissions other than the `usual` ones) and `left_out` (files too large or
unreadable, whose absence from the tree does not mean that they did not exist).
"""

import os
import stat
import time

from fuse_daemon.features.checkpoints.inside.store import Refusal, Store, joined, split

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuse_daemon.features.checkpoints.inside.store import Json

MAX_FILES = 200_000
MAX_BYTES = 1 << 30
MAX_FILE_BYTES = 32 << 20
# Git may compare times in whole seconds, and then misses a second change within one.
_RECENT_SECONDS = 1.1
_PACK_FROM_FILES = 500
_FILES_PER_PACK = 10_000
_PLACEHOLDER = ".fuse-placeholder"


def usual_mode(usual: int, executable: bool) -> int:
    return usual | 0o111 if executable else usual


def take(store: Store, hidden: list[str], whole: bool = False) -> "Json":
    """Unless `whole`, too many new files are left out, so that the rest can still be undone."""
    started, state = time.time(), store.load("state")
    if state.get("hidden") != hidden or state.get("unfinished"):
        store.remove("git/index")
        state = {"hidden": hidden, "taken": state.get("taken", 0), "added": state.get("added", 0)}
    last = state.get("last")
    gone, touched, new = _changes(store, state)
    if last:
        extras = store.load(f"extras/{last['extras']}")
    else:
        extras = {"usual": 0o644 | os.stat(".").st_mode & 0o020, "modes": {}, "left_out": []}
    if whole and len(new) > MAX_FILES:
        raise Refusal(f"it has over {MAX_FILES:,} files that git does not ignore")
    files, left_out = _examine(touched | new)
    if len(new) > MAX_FILES or _size(files) > MAX_BYTES:
        left_out += new
        files = {path: status for path, status in files.items() if path not in new}
        if whole or _size(files) > MAX_BYTES:
            raise Refusal(f"it has over {MAX_BYTES >> 30} GiB of files that git does not ignore")
    modes = {p: mode for p, mode in extras["modes"].items() if p not in gone and p not in touched}
    for path, status in files.items():
        mode = stat.S_IMODE(status.st_mode) & 0o777
        if stat.S_ISREG(status.st_mode) and mode != usual_mode(extras["usual"], bool(mode & 0o100)):
            modes[path] = mode
    if last and not gone and not touched and not files:
        tree = last["tree"]
    else:
        store.save("state", state | {"unfinished": True})
        # Removing an entry first makes git read the file, whatever its times say.
        stale = gone | (touched - files.keys()) | set(state.get("recent", []))
        if stale:
            store.git("update-index", "-z", "--force-remove", "--stdin", stdin=joined(stale))
        _add(store, sorted(files))
        tree = store.git("write-tree", "--missing-ok").decode().strip()
    fresh = extras | {"modes": modes, "left_out": sorted(set(left_out))}
    name = last["extras"] if last and fresh == extras else os.urandom(8).hex()
    if not last or name != last["extras"]:
        store.save(f"extras/{name}", fresh)
    snapshot = {"tree": tree, "extras": name}
    state["recent"] = [p for p, s in files.items() if s.st_ctime > started - _RECENT_SECONDS]
    counts = {"taken": state["taken"] + 1, "added": state["added"] + _size(files)}
    store.save("state", state | counts | {"last": snapshot})
    return snapshot


def _add(store: Store, paths: list[str]) -> None:
    pack = ("-c", "core.bigFileThreshold=0") if len(paths) > _PACK_FROM_FILES else ()
    add = ("update-index", "-z", "--add", "--remove", "--replace", "--stdin")
    # The time that git takes to fill one pack grows with the square of its files.
    for start in range(0, len(paths), _FILES_PER_PACK):
        store.git(*pack, *add, stdin=joined(paths[start : start + _FILES_PER_PACK]))


def _changes(store: Store, state: "Json") -> tuple[set[str], set[str], set[str]]:
    """The paths that no longer exist, those to read again, and the new ones."""
    # A hidden name outranks every .gitignore, and each .gitignore is itself kept.
    patterns = [f"--exclude={pattern}" for pattern in ("!.gitignore", *state["hidden"])]
    others = ("ls-files", "-z", "--others", "--exclude-standard", *patterns)
    listing = store.start(*others)
    fields = split(store.git("diff-files", "-z", "--name-status", "--ignore-submodules=none"))
    known = dict(zip(fields[1::2], fields[::2], strict=True))
    touched = {*known, *state.get("recent", []), *_tracked_though_ignored(store, state)}
    gone = {path for path in touched if known.get(path) == "D"}
    new = split(listing.output())
    replaced = {path for path in known if os.path.isdir(path) and not os.path.islink(path)}
    # Git does not look into a nested repository, unless the index has an entry below it.
    while nested := {path[:-1] for path in new if path.endswith("/")} | replaced:
        markers = [f"{path}/{_PLACEHOLDER}" for path in nested]
        if gone.issuperset(markers):
            break
        orders = [f"100644 {'1' * 40}\t{marker}" for marker in markers]
        store.git("update-index", "-z", "--replace", "--index-info", stdin=joined(orders))
        gone.update(markers)
        new, replaced = split(store.git(*others)), set()
    return gone, touched - gone, set(new) - gone


def _size(files: dict[str, os.stat_result]) -> int:
    return sum(status.st_size for status in files.values())


def _tracked_though_ignored(store: Store, state: "Json") -> list[str]:
    """What the user added with `git add -f`. Read again only when their index has changed."""
    index = f"{store.workspace}/.git/index"
    stamp = os.stat(index).st_mtime_ns if os.path.isfile(index) else 0
    if stamp == state.get("user_index", 0):
        return []
    state["user_index"] = stamp
    ignored = ("ls-files", "-z", "--cached", "--ignored")
    try:
        found = set(split(store.git(*ignored, "--exclude-standard", GIT_INDEX_FILE=index)))
        if found:
            hidden = (f"--exclude={pattern}" for pattern in (".git", *state["hidden"]))
            found -= set(split(store.git(*ignored, *hidden, GIT_INDEX_FILE=index)))
    except Refusal:
        return []
    return [path for path in found if is_plain_path(store, path)]


def is_plain_path(store: Store, path: str) -> bool:
    """Whether it lies in the workspace, with no symlink on the way."""
    parent = os.path.dirname(os.path.join(store.workspace, path))
    return not path.startswith("/") and os.path.realpath(parent) == parent


def _examine(paths: set[str]) -> tuple[dict[str, os.stat_result], list[str]]:
    files, left_out = {}, []
    for path in paths:
        try:
            status = os.lstat(path)
        except OSError:
            continue
        if stat.S_ISLNK(status.st_mode):
            files[path] = status
        elif stat.S_ISREG(status.st_mode):
            if status.st_size <= MAX_FILE_BYTES and os.access(path, os.R_OK):
                files[path] = status
            else:
                left_out.append(path)
    return files, left_out
