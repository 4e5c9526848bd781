"""Applies a patch to several files: all of it, or none.

Everything is worked out and checked in memory first. If a write still fails, the steps before it
are taken back. A reply is the diff, then a note that may be empty.
"""

import os

from fuse_sandbox.worker.chunks import patched
from fuse_sandbox.worker.diff import MAX_DIFF_BYTES, unified
from fuse_sandbox.worker.edit import (
    MAX_FILE_BYTES,
    check_change,
    in_style_of,
    load,
    require_direct,
    require_encodable,
)
from fuse_sandbox.worker.files import Refusal, open_regular, require_text
from fuse_sandbox.worker.save import overwrite, require_writable, save

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from fuse_sandbox.worker.chunks import ChunkFields

    # Its action, its chunks, its path and the path that it moves to.
    FileFields = tuple[str, list[ChunkFields], str, str]

_MAX_TOTAL_BYTES = 256 << 20


def patch(files: "list[FileFields]", apply: bool) -> list[bytes]:
    plan = PatchPlan(MAX_DIFF_BYTES // len(files))
    path = ""
    try:
        for action, chunks, path, move_to in files:
            plan.take(action, chunks, path, move_to)
    except OSError as error:
        raise Refusal(f"No file was changed. {path}: {error.strerror}.") from None
    except Refusal as refusal:
        raise Refusal(f"No file was changed. {refusal}") from None
    if apply:
        Transaction().run(plan.steps)
    return [b"".join(plan.diffs), os.fsencode(" ".join(filter(None, plan.notes)))]


class PatchPlan:
    """Each file's change sees the result of those before it."""

    def __init__(self, diff_bytes: int) -> None:
        self.steps: list[tuple[str, Callable[[Transaction], None]]] = []
        self.diffs: list[bytes] = []
        self.notes: list[str] = []
        self._diff_bytes, self._total = diff_bytes, 0
        # By absolute path. None for a file that is gone.
        self._contents: dict[str, bytes | None] = {}
        self._written: dict[tuple[int, int], str] = {}

    def take(self, action: str, chunks: "list[ChunkFields]", path: str, move_to: str) -> None:
        if action == "Delete":
            self._delete(path)
            return
        if move_to and os.path.islink(path) and os.path.abspath(path) not in self._contents:
            raise Refusal(f"{path} is a symbolic link. Move it with bash.")
        if os.path.abspath(path) not in self._contents:
            require_direct(path)
        before = self._content(path)
        if action == "Add":
            text = "".join(f"{line[1:]}\n" for _, lines, _ in chunks for line in lines).encode()
            after = in_style_of(path, before or b"", text)
            self.notes.append("" if before is None else f"{path} existed, and was replaced.")
        elif before is None:
            raise Refusal(f"{path} does not exist. Check the path, or use `*** Add File:`.")
        else:
            after = self._updated(path, before, chunks) if chunks else before
        self._total += len(before or b"") + len(after)
        if len(after) > MAX_FILE_BYTES or self._total > _MAX_TOTAL_BYTES:
            raise Refusal(f"With {path}, the patch is too large. Split it, or use bash.")
        if after != before:
            self._write(path, before, after)
        moves = move_to and os.path.abspath(move_to) != os.path.abspath(path)
        if moves:
            self._move(path, move_to, after)
        kind = b"moved\n" if moves else b"new file\n" if before is None else b""
        self._show(path, move_to or path, kind, before or b"", after)

    def _updated(self, path: str, before: bytes, chunks: "list[ChunkFields]") -> bytes:
        require_text(path, before)
        text = "".join(line for _, lines, _ in chunks for line in lines)
        require_encodable(path, before, text.encode())
        return patched(path, before, chunks)

    def _content(self, path: str) -> bytes | None:
        if (key := os.path.abspath(path)) in self._contents:
            return self._contents[key]
        return load(path) if os.path.lexists(path) else None

    def _write(self, path: str, before: bytes | None, after: bytes) -> None:
        if before is not None and os.path.abspath(path) not in self._contents:
            self.notes.append(check_change(path))
            status = os.stat(path)
            if (other := self._written.setdefault((status.st_dev, status.st_ino), path)) != path:
                raise Refusal(f"{other} and {path} are hard links to one file. Change only one.")
        self._contents[os.path.abspath(path)] = after
        self.steps.append((path, lambda transaction: transaction.write(path, before, after)))

    def _move(self, path: str, destination: str, content: bytes) -> None:
        key = os.path.abspath(destination)
        if self._contents[key] is not None if key in self._contents else os.path.lexists(key):
            raise Refusal(f"{destination} exists. To replace it, delete it earlier in the patch.")
        if key not in self._contents:
            require_direct(destination)
        self._contents |= {os.path.abspath(path): None, key: content}
        self.steps.append((destination, lambda transaction: transaction.move(path, destination)))

    def _delete(self, path: str) -> None:
        key = os.path.abspath(path)
        require_direct(os.path.dirname(key))
        if key in self._contents or not os.path.lexists(path):
            before = self._contents.get(key)
        elif os.path.islink(path):
            before = os.fsencode(os.readlink(path))
        else:
            # Only the start is shown, so a file of any size can be deleted.
            with open_regular(path) as file:
                before = file.read(MAX_DIFF_BYTES + 1)
            require_writable(path)
        if before is None:
            raise Refusal(f"{path} does not exist, so it cannot be deleted.")
        self._contents[key] = None
        self.steps.append((path, lambda transaction: transaction.delete(path)))
        self._show(path, path, b"deleted file\n", b"" if b"\0" in before else before, b"")

    def _show(self, path: str, new_path: str, kind: bytes, before: bytes, after: bytes) -> None:
        old, new = (os.fsencode(os.path.relpath(each)) for each in (path, new_path))
        body = unified(new, before, after, self._diff_bytes)
        self.diffs.append(b"diff --git a/%s b/%s\n%s%s" % (old, new, kind, body))


class Transaction:
    def __init__(self) -> None:
        self._undo: list[tuple[str, Callable[[], None]]] = []
        self._set_aside: list[str] = []

    def run(self, steps: "list[tuple[str, Callable[[Transaction], None]]]") -> None:
        for path, step in steps:
            try:
                step(self)
            except OSError as error:
                raise Refusal(f"{self._roll_back()} {path}: {error.strerror}.") from None
        for name in self._set_aside:
            os.unlink(name)

    def write(self, path: str, before: bytes | None, after: bytes) -> None:
        if before is None:
            self._make_parents(path)
            save(path, b"", after)
            self._undo.append((path, lambda: os.unlink(path)))
            return
        status = os.stat(path)
        save(path, before, after)

        def restore() -> None:
            # In place, which needs no room for a second copy.
            overwrite(path, after, before)
            if status.st_uid == os.geteuid():
                os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

        self._undo.append((path, restore))

    def move(self, path: str, destination: str) -> None:
        self._make_parents(destination)
        os.rename(path, destination)
        self._undo.append((path, lambda: os.rename(destination, path)))

    def delete(self, path: str) -> None:
        aside = os.path.join(os.path.dirname(path), f".fuse-{os.urandom(6).hex()}.tmp")
        self.move(path, aside)
        self._set_aside.append(aside)

    def _make_parents(self, path: str) -> None:
        directory = os.path.dirname(path)
        if directory and not os.path.lexists(directory):
            self._make_parents(directory)
            os.mkdir(directory)
            self._undo.append((directory, lambda: os.rmdir(directory)))

    def _roll_back(self) -> str:
        stuck = []
        for path, undo in reversed(self._undo):
            try:
                undo()
            except OSError:
                stuck.append(path)
        if stuck:
            return f"The patch failed, and these could not be put back: {', '.join(stuck)}."
        return "No file was changed."
