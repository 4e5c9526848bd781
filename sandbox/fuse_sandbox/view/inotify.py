"""Reports which entries were added to or removed from watched directories."""

import ctypes
import os
import struct
import threading

_MODIFY, _ATTRIBUTES, _CLOSE_WRITE, _MOVED, _CREATE, _DELETE = 0x2, 0x4, 0x8, 0xC0, 0x100, 0x200
NAMES = _MOVED | _CREATE | _DELETE
CONTENTS = _MODIFY | _ATTRIBUTES | _CLOSE_WRITE
_OVERFLOW, IS_DIRECTORY = 0x4000, 0x40000000
_REMOVED = 0x8000
_ONLY_DIRECTORY, _NO_FOLLOW = 0x1000000, 0x2000000
_HEADER = struct.Struct("iIII")
_libc = ctypes.CDLL(None)


class Overflow(Exception):
    """Events were lost."""


class Inotify:
    def __init__(self, wanted: int = NAMES | _CLOSE_WRITE) -> None:
        self._mask = wanted | _ONLY_DIRECTORY | _NO_FOLLOW
        # Negative when the user's quota is spent. Then `add` fails.
        self.descriptor: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._directories: dict[int, str] = {}

    def add(self, directory: str) -> bool:
        watch: int = _libc.inotify_add_watch(self.descriptor, os.fsencode(directory), self._mask)
        if watch >= 0:
            self._directories[watch] = directory
        return watch >= 0

    def read(self) -> list[tuple[str, str, bool]]:
        """One small batch of: directory, name, and whether that entry is a directory."""
        return [
            (directory, name, bool(mask & IS_DIRECTORY) or not name)
            for directory, name, mask in self.events()
        ]

    def events(self) -> list[tuple[str, str, int]]:
        """The same with each event's mask. One about the watched directory itself has no name."""
        try:
            data = os.read(self.descriptor, 4096)
        except OSError:
            return []
        events, position = [], 0
        while position < len(data):
            watch, mask, _, size = _HEADER.unpack_from(data, position)
            position += _HEADER.size + size
            if mask & _OVERFLOW:
                raise Overflow
            name = os.fsdecode(data[position - size : position].rstrip(b"\0"))
            events.append((self._directories.get(watch, ""), name, mask))
            if mask & _REMOVED:
                # The directory is gone, and another may take its name.
                self._directories.pop(watch, None)
        return events

    def close(self) -> None:
        if self.descriptor >= 0:
            # The kernel takes 10 ms over this, which nobody needs to wait for.
            threading.Thread(target=os.close, args=(self.descriptor,)).start()
            self.descriptor = -1
