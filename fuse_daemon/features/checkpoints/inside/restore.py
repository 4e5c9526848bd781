"""Brings files back, each only if it is still as the plan found it.

A file is replaced in one step, unless that would cost its owner, attributes or hard links.
"""

import os
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fuse_daemon.features.checkpoints.inside import versions
from fuse_daemon.features.checkpoints.inside.plan import MISSING
from fuse_daemon.features.checkpoints.inside.scan import PARTIAL_FILE, ancestors
from fuse_daemon.features.checkpoints.inside.store import CheckpointStore
from fuse_daemon.features.checkpoints.inside.versions import LINK, Contents, content_id
from fuse_sandbox.worker.save import save

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuse_daemon.features.checkpoints.inside.store import Json


def restore_files(store: CheckpointStore, contents: Contents, changes: "Json") -> dict[str, str]:
    """Returns the cause for each file that could not be done."""
    failed: dict[str, str] = {}
    # How many of a file's hard links go back to the same version.
    names = Counter((versions.inode(path), target) for path, (_, target) in changes.items())

    def attempt(path: str, content: bytes | str | None) -> None:
        now, target = changes[path]
        try:
            if not versions.is_plain_path(store, path):
                raise OSError(0, "a symbolic link is in the way")
            if (found := versions.version_on_disk(store, path)) == target:
                return  # It came back under another of its names.
            if found != now:
                raise OSError(0, "it has just been edited")
            with _writable_folder(path):
                if content is None:
                    os.unlink(path)
                elif now and _has_metadata(path, target, names[versions.inode(path), target]):
                    save(path, _read(path), _read(content) if isinstance(content, str) else content)
                else:
                    write_file(path, content, target.partition(" ")[0])
        except OSError as error:
            failed[path] = str(error.strerror)

    # Deletions first: a file may have taken the place of a directory, or the reverse.
    by_content: dict[str, list[str]] = {}
    for path, (_, target) in sorted(changes.items()):
        by_content.setdefault(content_id(target), []).append(path)
    for path in by_content.pop("", []):
        attempt(path, None)
        with suppress(OSError):
            os.removedirs(os.path.dirname(path))
    for content in list(by_content):
        if (copy := contents.copy_of(content)) and versions.file_id(copy) == content:
            for path in by_content.pop(content):
                attempt(path, copy)
    for content, blob in contents.read(list(by_content)):
        for path in by_content.pop(content):
            attempt(path, blob)
    return failed | {path: MISSING for paths in by_content.values() for path in paths}


def _has_metadata(path: str, target: str, names: int) -> bool:
    """Whether there is more to keep than a new file would have, and only the content changes.

    A hard link that is not among the `names` that go back must keep its content.
    """
    status = os.lstat(path)
    same_mode = stat.S_ISREG(status.st_mode) and target.startswith(f"{versions.mode_of(status)} ")
    if not (same_mode and status.st_nlink == names and os.access(path, os.W_OK)):
        return False
    if names > 1 or (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
        return True
    with suppress(OSError, AttributeError):
        return bool(os.listxattr(path))
    return False


def _read(path: str) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return file.read()


def write_file(path: str, content: bytes | str, mode: str) -> None:
    """`content` is the bytes, or the path of a copy."""
    folder = os.path.dirname(path) or "."
    os.makedirs(folder, exist_ok=True)
    new = f"{folder}/{PARTIAL_FILE}"
    with suppress(FileNotFoundError):
        os.unlink(new)
    try:
        if mode == LINK:
            os.symlink(content, os.fsencode(new))
        else:
            with open(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                if isinstance(content, str):
                    versions.clone(content, file.fileno())
                else:
                    file.write(content)
                os.fchmod(file.fileno(), int(mode, 8))
        if os.path.isdir(path) and not os.path.islink(path):
            for empty, _, _ in os.walk(path, topdown=False):
                os.rmdir(empty)
        os.rename(new, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(new)


@contextmanager
def _writable_folder(path: str) -> Iterator[None]:
    """A command may have made the folder read-only."""
    folder = next(filter(os.path.isdir, reversed([".", *ancestors(path)])))
    if (mode := os.stat(folder).st_mode) & 0o200:
        yield
        return
    os.chmod(folder, mode | 0o200)
    try:
        yield
    finally:
        os.chmod(folder, mode)
