"""A version of a file, as the journal names it, and where its content is kept.

A version is `MODE ID`, where MODE is octal permissions or `link` and ID is git's name for the
content; or `unsaved SIGNATURE` for what the store does not hold; or None for no file.
"""

import fcntl
import os
import stat
import zlib
from collections.abc import Iterable, Iterator

from fuse_daemon.features.checkpoints.inside.process import GitFailure, joined
from fuse_daemon.features.checkpoints.inside.store import CheckpointStore, alternates

LINK = "link"
UNSAVED = "unsaved"
MAX_COPY_BYTES = 256 << 20
PACK_FROM_FILES = 500
# The kernel stamps files with a clock that ticks at least this often.
TICK_NS = 10_000_000
_FICLONE = 0x40049409
_BATCH_BYTES = 32 << 20

Version = str | None


def is_unsaved(version: Version) -> bool:
    return version is not None and version.startswith(UNSAVED)


def content_id(version: Version) -> str:
    return "" if version is None or is_unsaved(version) else version.partition(" ")[2]


def signature(status: os.stat_result) -> str:
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ino}-{status.st_mode:o}"


def inode(path: str) -> tuple[int, int] | None:
    """The same for all hard links of one file."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def mode_of(status: os.stat_result) -> str:
    return LINK if stat.S_ISLNK(status.st_mode) else f"{status.st_mode & 0o777:o}"


def blob_id(content: bytes) -> str:
    import hashlib  # Slow to import, and needed only once a file has changed.

    return hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()


def file_id(path: str) -> str:
    import hashlib

    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        header = b"blob %d\0" % os.fstat(file.fileno()).st_size
        return hashlib.file_digest(file, lambda: hashlib.sha1(header)).hexdigest()


def is_plain_path(store: CheckpointStore, path: str) -> bool:
    """Whether it lies in the workspace, with no symlink on the way."""
    parent = os.path.dirname(os.path.join(store.workspace, path))
    return not path.startswith("/") and os.path.realpath(parent) == parent


def plain_folders(store: CheckpointStore, folders: Iterable[str]) -> set[str]:
    """Those whose files have plain paths. Below such a folder, one look is enough."""
    plain: set[str] = set()
    for folder in sorted(folders):
        parent, _, name = folder.rpartition("/")
        if parent and parent not in plain and is_plain_path(store, folder):
            plain.add(parent)
        if parent in plain and name not in ("", ".", "..") and not folder.startswith("/"):
            if not os.path.islink(f"{store.workspace}/{folder}"):
                plain.add(folder)
        elif is_plain_path(store, os.path.join(folder, "file")):
            plain.add(folder)
    return plain


def version_on_disk(store: CheckpointStore, path: str, read: bool = True) -> Version:
    try:
        status = os.lstat(path)
        if stat.S_ISDIR(status.st_mode) or not is_plain_path(store, path):
            return UNSAVED if path.endswith("/") else None
        if stat.S_ISLNK(status.st_mode):
            return f"{LINK} {blob_id(os.readlink(os.fsencode(path)))}"
        if read and stat.S_ISREG(status.st_mode) and status.st_size <= MAX_COPY_BYTES:
            return f"{mode_of(status)} {file_id(path)}"
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        pass
    return UNSAVED


def clone(source: str, target: int) -> None:
    """By reflink where the file system has them, which takes no time or space."""
    with open(os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        try:
            fcntl.ioctl(target, _FICLONE, file.fileno())
        except OSError:
            import shutil

            with open(target, "wb", closefd=False) as copy:
                shutil.copyfileobj(file, copy, 1 << 20)


def keep_content(store: CheckpointStore, content: bytes) -> str:
    """Keeps it as a loose object of git's, with no process started. Returns its id."""
    content_name = blob_id(content)
    if not store.exists(name := _object_file(content_name)):
        with open(partial := store.incoming("git/objects/tmp_new"), "wb") as file:
            file.write(zlib.compress(b"blob %d\0%s" % (len(content), content), 1))
        os.rename(partial, store.incoming(name))
    return content_name


def _object_file(content: str) -> str:
    return f"git/objects/{content[:2]}/{content[2:]}"


def keep_copy(store: CheckpointStore, path: str) -> str:
    """Keeps a large file whole, outside git, and returns its id."""
    new = store.incoming("copies/new")
    with open(new, "wb") as copy:
        clone(path, copy.fileno())
    name = file_id(new)
    os.rename(new, store.incoming(f"copies/{name}"))
    return name


class Contents:
    """Reads contents from the store, and those that it borrows from the workspace's repository."""

    def __init__(self, store: CheckpointStore, lender: str) -> None:
        self._store, self._lender = store, lender
        folders = [f"{store.path}/git/objects", *filter(None, [lender])]
        self.variables = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": alternates(*folders)}

    def copy_of(self, content: str) -> str:
        name = f"copies/{content}"
        return f"{self._store.path}/{name}" if content and self._store.exists(name) else ""

    def available(self, ids: Iterable[str]) -> set[str]:
        wanted = set(ids) - {""}
        copies = wanted.intersection(self._store.names("copies"))
        return copies | self._store.present(wanted - copies, **self.variables)

    def read(self, ids: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        """Leaves out whatever is missing or does not match its id."""
        sizes = self._ask("--batch-check=%(objectname) %(objectsize)", ids).decode()
        batches: list[list[str]] = [[]]
        total = 0
        for content, size in map(str.split, sizes.splitlines()):
            if size.isdecimal():
                if (total := total + int(size)) > _BATCH_BYTES:
                    batches.append([])
                    total = int(size)
                batches[-1].append(content)
        for batch in filter(None, batches):
            yield from self._read_batch(batch)

    def take_over(self, ids: Iterable[str]) -> None:
        """Copies borrowed contents that a step needs, before `git gc` can drop them.

        If that fails, as on a full disk, they stay borrowed.
        """
        store = self._store
        wanted = {i for i in ids if i and not store.exists(_object_file(i))}
        if not self._lender or not wanted:
            return
        try:
            if len(wanted) > PACK_FROM_FILES:
                borrowed = store.present(wanted - store.present(wanted), **self.variables)
                pack = ("pack-objects", "-q", "--window=0", store.incoming("git/objects/pack/pack"))
                if borrowed:
                    store.git(*pack, stdin=joined(borrowed, "\n"), **self.variables)
            else:
                for _, content in self.read(wanted):
                    keep_content(store, content)
        except (GitFailure, OSError):
            for top, _, names in os.walk(f"{store.path}/incoming/git/objects"):
                for name in (name for name in names if name.startswith("tmp_")):
                    os.unlink(f"{top}/{name}")

    def _read_batch(self, ids: list[str]) -> Iterator[tuple[str, bytes]]:
        try:
            data = self._ask("--batch=%(objectsize)", ids)
        except GitFailure:
            # One damaged object must not cost the others.
            for half in (ids[: len(ids) // 2], ids[len(ids) // 2 :]) if len(ids) > 1 else ():
                yield from self._read_batch(half)
            return
        position = 0
        for content in ids:
            start = data.index(b"\n", position) + 1
            size, position = data[position : start - 1], start
            if size.isdigit():
                blob, position = data[start : start + int(size)], start + int(size) + 1
                if blob_id(blob) == content:
                    yield content, blob

    def _ask(self, form: str, ids: Iterable[str]) -> bytes:
        if not (asked := joined(ids, "\n")):
            return b""
        return self._store.git("cat-file", form, "--buffer", stdin=asked, **self.variables)
