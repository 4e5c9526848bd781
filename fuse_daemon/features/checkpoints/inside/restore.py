"""Works out what undoing a request means today, and does it."""

import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fuse_daemon.features.checkpoints.inside.snapshot import is_plain_path, usual_mode
from fuse_daemon.features.checkpoints.inside.store import Store, joined, split

_SYMLINK = -1
_BATCH = 8

# A blob and its permissions.
Entry = tuple[str, int]


@dataclass(frozen=True, slots=True)
class Contents:
    files: dict[str, Entry]
    left_out: frozenset[str]


@dataclass(frozen=True, slots=True)
class Plan:
    # What each path is to become. None deletes it.
    targets: dict[str, Entry | None]
    actions: dict[str, str]
    skipped: dict[str, str]


def contents(store: Store, snapshot: dict[str, Any]) -> Contents:
    extras, files = store.load(f"extras/{snapshot['extras']}"), {}
    for line in split(store.git("ls-tree", "-rz", snapshot["tree"])):
        facts, _, path = line.partition("\t")
        kind, _, blob = facts.split()
        mode = extras["modes"].get(path, usual_mode(extras["usual"], kind == "100755"))
        files[path] = (blob, _SYMLINK if kind == "120000" else mode)
    return Contents(files, frozenset(extras["left_out"]))


def plan(store: Store, before: Contents, after: Contents, now: Contents) -> Plan:
    changed = {path for path, _ in before.files.items() ^ after.files.items()}
    unseen = _ignored(store, before, [path for path in changed if path not in before.files])
    result = Plan({}, {}, {})
    for path in sorted(changed | (before.left_out ^ after.left_out)):
        old, current = before.files.get(path), now.files.get(path)
        if path in before.left_out or path in after.left_out:
            result.skipped[path] = "too large or unreadable, so not in the checkpoint"
        elif current == old:
            continue
        elif path in unseen:
            result.skipped[path] = "ignored by git before the request, so not in the checkpoint"
        elif current != after.files.get(path) or path in now.left_out:
            result.skipped[path] = "edited since"
        else:
            result.targets[path] = old
            result.actions[path] = "delete" if not old else "revert" if current else "restore"
    return result


def apply(store: Store, plan: Plan) -> None:
    """Moves to `skipped` whatever cannot be done."""
    # Deletions first: a file may have taken the place of a directory, or the reverse.
    paths = sorted(plan.targets, key=lambda path: plan.targets[path] is not None)
    for start in range(0, len(paths), _BATCH):
        batch = {path: plan.targets[path] for path in paths[start : start + _BATCH]}
        blobs = _blobs(store, [entry[0] for entry in batch.values() if entry])
        for path, entry in batch.items():
            try:
                if not is_plain_path(store, path):
                    raise OSError(0, "a symbolic link is in the way")
                if plan.actions[path] == "restore" and os.path.lexists(path):
                    raise OSError(0, "something else is there now")
                if entry:
                    _write(path, blobs[entry[0]], entry[1])
                else:
                    os.unlink(path)
                    with suppress(OSError):
                        os.removedirs(os.path.dirname(path))
            except OSError as error:
                plan.skipped[path] = str(error.strerror)
                del plan.actions[path]


def _write(path: str, content: bytes, mode: int) -> None:
    folder = os.path.dirname(path) or "."
    os.makedirs(folder, exist_ok=True)
    new = f"{folder}/.fuse-{os.urandom(6).hex()}"
    try:
        if mode == _SYMLINK:
            os.symlink(content, os.fsencode(new))
        else:
            with open(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(content)
                os.fchmod(file.fileno(), mode)
        os.rename(new, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(new)


def _blobs(store: Store, ids: list[str]) -> dict[str, bytes]:
    asked = "".join(f"{blob}\n" for blob in ids).encode()
    data = store.git("cat-file", "--batch", stdin=asked) if ids else b""
    blobs, position = {}, 0
    for blob in ids:
        start = data.index(b"\n", position) + 1
        end = start + int(data[position:start].split()[2])
        blobs[blob], position = data[start:end], end + 1
    return blobs


def _ignored(store: Store, before: Contents, paths: list[str]) -> set[str]:
    """Those that may have been there all along, and only look new since a .gitignore changed."""
    if not paths:
        return set()
    rules = {
        path: blob
        for path, (blob, mode) in before.files.items()
        if os.path.basename(path) == ".gitignore" and mode != _SYMLINK
    }
    blobs = _blobs(store, list(rules.values()))
    with tempfile.TemporaryDirectory(dir=store.path) as tree:
        for path, blob in rules.items():
            _write(f"{tree}/{path}", blobs[blob], 0o600)
        check = ("-C", tree, "check-ignore", "--no-index", "-z", "--stdin")
        # With ./ in front, no name is taken for a pathspec's magic.
        asked = joined([f"./{path}" for path in paths])
        running = store.start(*check, stdin=asked, GIT_WORK_TREE=tree, GIT_LITERAL_PATHSPECS="0")
        return {path[2:] for path in split(running.output(succeeds=(0, 1)))}
