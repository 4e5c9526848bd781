"""Tells one folder from another, whatever it is called."""

import ctypes
import os
import struct
from pathlib import Path

_AT_FDCWD = -100
_INODE_AND_BIRTH = 0x100 | 0x800
# Of `struct statx`: its size, and stx_mask, stx_ino and stx_btime.
_STATX_BYTES = 256
_FIELDS = struct.Struct("=I28xQ40xqI")


def folder_identity(folder: Path | str) -> str:
    """Survives a rename, but not a copy. Empty if the file system does not say.

    A new folder often gets the inode of one that was just deleted, so its time of birth counts too.
    """
    statx = getattr(ctypes.CDLL(None), "statx", None)
    found = ctypes.create_string_buffer(_STATX_BYTES)
    if not statx or statx(_AT_FDCWD, os.fsencode(folder), 0, _INODE_AND_BIRTH, found):
        return ""
    mask, inode, seconds, nanoseconds = _FIELDS.unpack_from(found)
    known = mask & _INODE_AND_BIRTH == _INODE_AND_BIRTH and seconds
    return f"{inode}-{seconds}.{nanoseconds:09}" if known else ""
