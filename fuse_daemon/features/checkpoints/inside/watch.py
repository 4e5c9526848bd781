"""Tells which part of a scan is needless, from the kernel's reports on the workspace's folders.

The kernel reports every name that comes or goes. It does not report a write through a mapping
or through a hard link elsewhere, so its word on contents counts only for a moment.
"""

import ctypes
import os
import stat
from collections.abc import Collection

from fuse_sandbox.view import inotify

MAX_FOLDERS = 20_000
_MAX_BATCHES = 200
# ext, XFS, Btrfs, ZFS, F2FS, tmpfs and overlayfs. Another machine can change any other unseen.
_LOCAL = (0xEF53, 0x58465342, 0x9123683E, 0x2FC12FC1, 0xF2F52010, 0x01021994, 0x794C7630)


class TreeWatch:
    """Watches the working directory. In any doubt, it asks for the whole scan."""

    def __init__(self, skipped_names: Collection[str]) -> None:
        self._inotify = inotify.Inotify(inotify.NAMES | inotify.CONTENTS)
        self._skipped_names = {".git", *skipped_names}
        self._skipped: set[str] = set()
        self._root = os.stat(".")
        self._room = MAX_FOLDERS if is_local() else 0
        self._pending = ["./"]

    def take_changes(self, skipped: Collection[str], paths: set[str]) -> bool:
        """Adds the paths that the kernel has named. Says whether the folders must be listed."""
        if not (self._skipped.issubset(skipped) and os.path.samestat(self._root, os.stat("."))):
            self._room = 0
        self._skipped = set(skipped)
        seen = self._take_events(paths)
        names = bool(seen & inotify.NAMES or self._pending or not self._room)
        # The watches come before the scan, so that no change falls between the two.
        while self._pending and self._room:
            self._add(self._pending.pop())
        if not self._room:
            self._inotify.close()
        return names

    def _take_events(self, paths: set[str]) -> int:
        seen = 0
        try:
            for _ in range(_MAX_BATCHES):
                if not (events := self._inotify.events()):
                    return seen
                for folder, name, mask in events:
                    seen |= mask
                    paths.add(folder[2:] + name)
                    # A folder is new, has moved, or may have become readable.
                    if mask & inotify.IS_DIRECTORY and folder:
                        self._pending.append(f"{folder}{name}/" if name else folder)
        except inotify.Overflow:
            pass
        # Events were lost, or come faster than they are read.
        self._pending = ["./"]
        return seen

    def _add(self, folder: str) -> None:
        if folder.split("/")[-2] in self._skipped_names or folder[2:] in self._skipped:
            return
        try:
            status = os.lstat(folder[:-1])
            if not stat.S_ISDIR(status.st_mode):
                return
            if status.st_dev != self._root.st_dev or not self._inotify.add(folder):
                self._room = 0
                return
            self._room -= 1
            with os.scandir(folder) as entries:
                below = (entry for entry in entries if entry.is_dir(follow_symlinks=False))
                self._pending += [f"{folder}{entry.name}/" for entry in below]
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError:
            self._room = 0


def is_local() -> bool:
    """Whether the working directory is on a file system that only this machine changes."""
    facts = (ctypes.c_ulong * 32)()
    return ctypes.CDLL(None).statfs(b".", facts) == 0 and facts[0] & 0xFFFFFFFF in _LOCAL
