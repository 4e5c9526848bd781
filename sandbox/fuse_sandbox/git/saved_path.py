"""A copy of a file or folder that Landlock cannot keep read-only, and the way to put it back."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from fuse_sandbox.git.folder import Folder

_MAX_DEPTH = 16
# By path, each entry's mode, and a file's content or a link's destination.
Content = dict[Path, tuple[int, bytes]]


class SavedPath:
    def __init__(self, path: Path, *, deep: bool = True, existed: bool = True) -> None:
        """Without `deep`, a folder counts as nothing: only a file or link in its place is kept."""
        self.path, self._deep = path, deep
        self._stamps = self._stamp() if existed else []
        self.content = self.read() if existed else {}

    def is_untouched(self) -> bool:
        return self._stamp() == self._stamps

    def read(self, *, bounded: bool = False) -> Content:
        """With `bounded`, a file that has grown by more than 1 MiB is cut short."""
        found: Content = {}
        for name, status in self._entries(str(self.path), _MAX_DEPTH):
            path, data = Path(name), b""
            if stat.S_ISLNK(status.st_mode):
                data = os.readlink(bytes(path))
            elif stat.S_ISREG(status.st_mode):
                limit = len(self.content.get(path, (0, b""))[1]) + (1 << 20) if bounded else -1
                with open(os.open(path, os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                    data = file.read(limit)
            found[path] = (status.st_mode, data)
        return found

    def restore(self) -> Path | None:
        """Returns where what stood there went. No link is followed, as a job may still run."""
        aside = None
        _unlock(self.path.parent)
        with closing(Folder(self.path.parent)) as parent:
            if parent.has(self.path.name):
                aside = self.path.with_name(
                    f"{self.path.name}.fuse-untrusted-{secrets.token_hex(4)}"
                )
                os.rename(self.path.name, aside.name, src_dir_fd=parent.fd, dst_dir_fd=parent.fd)
        for path, (mode, data) in self.content.items():
            with closing(Folder(path.parent)) as parent:
                _create(parent.fd, path.name, mode, data)
        return aside

    def _stamp(self) -> list[tuple[str, int, int, int]]:
        entries = self._entries(str(self.path), _MAX_DEPTH)
        return [(name, each.st_ino, each.st_size, each.st_ctime_ns) for name, each in entries]

    def _entries(self, name: str, depth: int) -> Iterator[tuple[str, os.stat_result]]:
        try:
            status = os.lstat(name)
        except OSError:
            return
        is_folder = stat.S_ISDIR(status.st_mode)
        if self._deep or not is_folder:
            yield name, status
        if self._deep and is_folder and depth and os.access(name, os.R_OK):
            for entry in sorted(os.listdir(name)):
                yield from self._entries(f"{name}/{entry}", depth - 1)


def _unlock(folder: Path) -> None:
    """Git still runs a hook from a folder that its owner may not list or change."""
    descriptor = os.open(folder, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY)
    try:
        opened, mode = f"/proc/self/fd/{descriptor}", os.fstat(descriptor).st_mode
        if ~mode & stat.S_IRWXU and os.readlink(opened) == str(folder):
            os.chmod(opened, stat.S_IMODE(mode) | stat.S_IRWXU)
    finally:
        os.close(descriptor)


def _create(parent: int, name: str, mode: int, data: bytes) -> None:
    if stat.S_ISDIR(mode):
        os.mkdir(name, stat.S_IMODE(mode) | stat.S_IRWXU, dir_fd=parent)
    elif stat.S_ISLNK(mode):
        os.symlink(data, os.fsencode(name), dir_fd=parent)
    elif stat.S_ISREG(mode):
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(name, flags, 0o600, dir_fd=parent), "wb") as file:
            file.write(data)
            os.fchmod(file.fileno(), stat.S_IMODE(mode))
