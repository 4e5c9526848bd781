"""Runs outside: joins a live sandbox's mount namespace and adds covers to it.

Arguments: the worker's process, the directory for pins, then pairs of a kind and a path.
"""

import ctypes
import fcntl
import os

_READ_ONLY, _NO_SETUID, _NO_DEVICES, _REMOUNT, _BIND, _RECURSIVE = 1, 2, 4, 32, 4096, 16384
_SEALED = _READ_ONLY | _NO_SETUID | _NO_DEVICES
_GET_OWNER = 0xB701
_libc = ctypes.CDLL(None, use_errno=True)


def _mount(source: str, target: str, flags: int, system: bytes | None = None) -> None:
    if _libc.mount(os.fsencode(source), os.fsencode(target), system, ctypes.c_ulong(flags), None):
        raise OSError(ctypes.get_errno(), target)


def _cover(kind: str, path: str, pins: str) -> None:
    if kind == "empty":
        _mount("tmpfs", path, _SEALED, b"tmpfs")
    elif kind == "pin":
        # A mount on another view of the directory pins it too. That view is then buried.
        _mount(os.path.dirname(path), pins, _BIND | _RECURSIVE)
        _mount("tmpfs", f"{pins}/{os.path.basename(path)}", _SEALED, b"tmpfs")
        _mount("tmpfs", pins, _SEALED, b"tmpfs")
    elif kind == "link":
        # Only a descriptor names a symlink itself. Mounted on itself, it cannot be replaced.
        link = str(os.open(path, os.O_PATH | os.O_NOFOLLOW))
        _mount(link, link, _BIND)
    else:
        _mount("/dev/null" if kind == "blank" else path, path, _BIND)
        kept = os.statvfs(path).f_flag & os.ST_NOEXEC
        _mount("", path, _REMOUNT | _BIND | _SEALED | kept)


def main(argv: list[str]) -> None:
    pid, pins, *pairs = argv
    namespace = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
    descriptors = os.open("/proc/self/fd", os.O_RDONLY)
    # The user who made the sandbox has every capability in the namespace that owns its mounts.
    for descriptor in (fcntl.ioctl(namespace, _GET_OWNER), namespace):
        if _libc.setns(descriptor, 0):
            raise OSError(ctypes.get_errno(), "setns")
    os.fchdir(descriptors)
    for kind, path in zip(pairs[::2], pairs[1::2], strict=True):
        try:
            _cover(kind, path, pins)
        except FileNotFoundError:
            # A running command has removed it. A pin that did not take is still a failure.
            if kind == "pin":
                raise
