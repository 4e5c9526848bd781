"""File access below an open directory that follows no symlink, whoever else is writing there."""

import errno
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from fuse_sandbox.git import GitError

MAX_FILE_BYTES = 256 << 20
MAX_ENTRIES = 200_000
MAX_DEPTH = 32
_LOCK_PATIENCE_SECONDS = 0.1
# A file's time moves in clock ticks, so a second change within one tick leaves no trace.
_TICK_NS = 20_000_000
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO)
# The sticky bit, which means nothing on a file, tells fuse's locks from git's.
_LOCK_MODE = 0o666 | stat.S_ISVTX
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

# Inode, size and time of change; empty for what does not exist.
Stamp = list[int]


def stamp_of(status: os.stat_result) -> Stamp:
    return [status.st_ino, status.st_size, status.st_mtime_ns]


class LockHeld(GitError):
    def __init__(self, lock_name: str) -> None:
        super().__init__(f"{lock_name} exists: another git is at work, or died")


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.fd = os.open("/", _DIRECTORY)
        try:
            with self._parent(f"{path.relative_to('/')}/.", os.O_PATH) as (parent, _):
                opened = os.open(".", _DIRECTORY, dir_fd=parent)
        finally:
            os.close(self.fd)
        self.fd = opened

    def close(self) -> None:
        os.close(self.fd)

    def stamp(self, name: str, file_only: bool = False) -> Stamp:
        try:
            status = os.stat(name, dir_fd=self.fd, follow_symlinks=False)
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [] if file_only and not stat.S_ISREG(status.st_mode) else stamp_of(status)

    def has(self, name: str) -> bool:
        return os.access(name, os.F_OK, dir_fd=self.fd, follow_symlinks=False)

    def open(self, name: str) -> BinaryIO | None:
        """None unless it is a regular file."""
        with _unless_absent(), self._parent(name) as (parent, leaf):
            fd = os.open(leaf, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
            if stat.S_ISREG(os.fstat(fd).st_mode):
                return os.fdopen(fd, "rb")
            os.close(fd)
        return None

    def read(self, name: str) -> bytes | None:
        if (file := self.open(name)) is None:
            return None
        with file:
            if (size := os.fstat(file.fileno()).st_size) > MAX_FILE_BYTES:
                raise GitError(f"{name} is larger than {MAX_FILE_BYTES >> 20} MiB")
            return file.read(size)

    def text(self, name: str) -> str:
        return os.fsdecode(self.read(name) or b"").strip()

    def entries(self, name: str) -> dict[str, bool]:
        """Each entry of a directory, and whether it is a directory too."""
        found: dict[str, bool] = {}
        with _unless_absent(), self._parent(f"{name}/.") as (fd, _), os.scandir(fd) as listing:
            for entry in listing:
                found[entry.name] = entry.is_dir(follow_symlinks=False)
                if len(found) > MAX_ENTRIES:
                    raise GitError(f"{name} has more than {MAX_ENTRIES} entries")
        return found

    def walk(self, top: str, watch: "Watch | None" = None) -> list[str]:
        """Everything below `top` that is not a directory."""
        files: list[str] = []
        folders = [top]
        for name in folders:
            if len(files) + len(folders) > MAX_ENTRIES or name.count("/") > MAX_DEPTH:
                raise GitError(f"{top} is too large or too deep")
            if watch:
                watch.add(self, name)
            for entry, is_folder in self.entries(name).items():
                (folders if is_folder else files).append(f"{name}/{entry}")
        return files

    @contextmanager
    def lock(self, name: str, suffix: str = ".lock") -> Iterator["Lock"]:
        """Git's own protocol, so that a git running at the same time waits or is waited for."""
        with self._parent(name, create=True) as (parent, leaf):
            lock = Lock(parent, leaf, leaf + suffix)
            try:
                with lock.file:
                    yield lock
            finally:
                if not lock.committed:
                    os.unlink(leaf + suffix, dir_fd=parent)

    def is_locked_by_fuse(self, name: str) -> bool:
        with _unless_absent():
            status = os.stat(f"{name}.lock", dir_fd=self.fd, follow_symlinks=False)
            return bool(status.st_mode & stat.S_ISVTX)
        return False

    def write(self, name: str, content: bytes, suffix: str = ".lock") -> Stamp:
        with self.lock(name, suffix) as lock:
            return lock.commit(content)

    def remove(self, name: str) -> None:
        with suppress(IsADirectoryError), _unless_absent(), self._parent(name) as (parent, leaf):
            os.unlink(leaf, dir_fd=parent)

    def prune(self, name: str, keep: int) -> None:
        """Removes the empty directories above `name`, but for the first `keep` levels."""
        with suppress(OSError):
            while (name := name.rpartition("/")[0]) and name.count("/") >= keep:
                with self._parent(name) as (parent, leaf):
                    os.rmdir(leaf, dir_fd=parent)

    def move(self, name: str, target: str) -> None:
        with self._parent(name) as (old, leaf), self._parent(target, create=True) as (new, to):
            os.rename(leaf, to, src_dir_fd=old, dst_dir_fd=new)

    @contextmanager
    def _parent(self, name: str, flags: int = 0, create: bool = False) -> Iterator[tuple[int, str]]:
        *steps, leaf = name.split("/")
        fd = os.open(".", _DIRECTORY, dir_fd=self.fd)
        try:
            for step in steps:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(step, dir_fd=fd)
                above, fd = fd, os.open(step, _DIRECTORY | flags, dir_fd=fd)
                os.close(above)
            yield fd, leaf
        finally:
            os.close(fd)


class Lock:
    def __init__(self, parent: int, name: str, lock_name: str) -> None:
        self._parent, self._name, self._lock_name = parent, name, lock_name
        self.committed = False
        # Of the new file, once it is filled.
        self.stamp: Stamp = []
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        deadline = time.monotonic() + _LOCK_PATIENCE_SECONDS
        while True:
            try:
                fd = os.open(lock_name, flags, _LOCK_MODE, dir_fd=parent)
                break
            except FileExistsError:
                if time.monotonic() > deadline:
                    raise LockHeld(lock_name) from None
                time.sleep(0.005)
        self.file = os.fdopen(fd, "wb")

    def commit(self, content: bytes = b"", mtime_ns: int | None = None) -> Stamp:
        self.fill(content, mtime_ns)
        self.rename()
        return self.stamp

    def fill(self, content: bytes, mtime_ns: int | None = None) -> None:
        self.file.write(content)
        self.file.flush()
        if mtime_ns is not None:
            os.utime(self.file.fileno(), ns=(mtime_ns, mtime_ns))
        with suppress(OSError):
            # Git leaves the directory `a` behind when it deletes the branch `a/b`.
            os.rmdir(self._name, dir_fd=self._parent)
        self.stamp = stamp_of(os.fstat(self.file.fileno()))

    def rename(self) -> None:
        os.rename(self._lock_name, self._name, src_dir_fd=self._parent, dst_dir_fd=self._parent)
        self.committed = True
        with suppress(OSError):
            mode = stat.S_IMODE(os.fstat(self.file.fileno()).st_mode)
            os.fchmod(self.file.fileno(), mode & ~stat.S_ISVTX)


class Watch:
    """Tells cheaply that nothing has changed. Add a path before reading it."""

    def __init__(self) -> None:
        self._seen: dict[tuple[Folder, str], Stamp] = {}
        self._settled = True

    def add(self, folder: Folder, name: str) -> Stamp:
        stamp = folder.stamp(name)
        self._seen.setdefault((folder, name), stamp)
        if stamp and abs(time.time_ns() - stamp[2]) < _TICK_NS:
            self._settled = False
        return stamp

    def quiet(self) -> bool:
        try:
            return self._settled and all(
                # Much quicker than the exception that `stat` raises for what is absent.
                folder.stamp(name) == seen if seen else not folder.has(name)
                for (folder, name), seen in self._seen.items()
            )
        except OSError:
            return False


@contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _ABSENT:
            raise
