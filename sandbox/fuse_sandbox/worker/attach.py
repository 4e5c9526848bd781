"""Runs outside: adds one of the host's folders or files to a live sandbox.

Arguments: the worker's process, `read` or `write`, the path, then pairs of a kind and a path below
it. The kinds are those of a cover, or `move` and `copy` for a mount that the sandbox has there
already. The folder appears with its covers in place, so no job gets a glimpse of a hidden file.
With `unlock` in place of `read` or `write`, it makes the mount at that path writable.
"""

import ctypes
import fcntl
import os
import stat
from contextlib import suppress

# Linux gives these calls the same numbers on every architecture.
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_CLONE, _NEW_MOUNTS, _EMPTY_PATH, _RECURSIVE = 1, 0x20000, 0x1000, 0x8000
_FROM_DESCRIPTOR, _TO_DESCRIPTOR = 0x4, 0x40
_READ_ONLY, _NO_SETUID, _NO_DEVICES = 1, 2, 4
_WHOLE_TREE, _SLAVE = 16384, 1 << 19
_GET_OWNER = 0xB701
_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _open(path: str) -> int:
    """Follows no link, as a running job could plant one on the way."""
    descriptor = os.open("/", os.O_PATH)
    for name in path.split("/")[1:]:
        descriptor = _open_in(descriptor, name)
    return descriptor


def _open_in(folder: int, name: str) -> int:
    descriptor = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    os.close(folder)
    if stat.S_ISLNK(os.fstat(descriptor).st_mode):
        raise OSError(f"{name} is a link")
    return descriptor


def _copy(descriptor: int, sealed: int = 0) -> int:
    flags = _CLONE | _EMPTY_PATH | _RECURSIVE | os.O_CLOEXEC
    tree = _checked(_libc.syscall(_OPEN_TREE, descriptor, b"", flags))
    _set_flags(tree, sealed, 0, _RECURSIVE)
    return tree


def _set_flags(mount: int, added: int, removed: int, scope: int = 0) -> None:
    change = (ctypes.c_uint64 * 4)(added, removed, 0, 0)
    size = ctypes.c_size_t(ctypes.sizeof(change))
    _checked(_libc.syscall(_MOUNT_SETATTR, mount, b"", _EMPTY_PATH | scope, change, size))


def _place(tree: int, target: int) -> None:
    flags = _FROM_DESCRIPTOR | _TO_DESCRIPTOR
    _checked(_libc.syscall(_MOVE_MOUNT, tree, b"", target, b"", flags))


def _cover(kind: str, path: str) -> None:
    target = _open(path)
    if kind != "read" and stat.S_ISDIR(os.fstat(target).st_mode):
        place = f"/proc/self/fd/{target}".encode()
        _checked(_libc.mount(b"tmpfs", place, b"tmpfs", ctypes.c_ulong(_READ_ONLY), None))
    else:
        _place(_copy(target if kind == "read" else _open("/dev/null"), _READ_ONLY), target)


def _mount_point(path: str, is_folder: bool) -> int:
    """What is missing lies in the sandbox's own memory, which may be mounted read-only."""
    folder, names = os.open("/", os.O_PATH), path.split("/")[1:]
    for left, name in zip(range(len(names))[::-1], names, strict=True):
        if not os.access(name, os.F_OK, dir_fd=folder, follow_symlinks=False):
            writable = _copy(folder)
            _set_flags(writable, 0, _READ_ONLY)
            with suppress(FileExistsError):
                if left or is_folder:
                    os.mkdir(name, 0o755, dir_fd=writable)
                else:
                    os.mknod(name, dir_fd=writable)
        folder = _open_in(folder, name)
    return folder


def main(argv: list[str]) -> None:
    pid, access, path, *words = argv
    below = list(zip(words[::2], words[1::2], strict=True))
    sandbox = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
    _checked(_libc.setns(fcntl.ioctl(sandbox, _GET_OWNER), 0))
    if access == "unlock":
        _checked(_libc.setns(sandbox, 0))
        _set_flags(_open(path), 0, _READ_ONLY)
        return
    # The tree is built in a private copy of the host's mounts, owned like the sandbox's.
    _checked(_libc.unshare(_NEW_MOUNTS))
    _checked(_libc.mount(None, b"/", None, ctypes.c_ulong(_WHOLE_TREE | _SLAVE), None))
    for kind, inner in below:
        _cover(kind, inner)
    source = _open(path)
    tree = _copy(source, _NO_SETUID | _NO_DEVICES | (_READ_ONLY if access == "read" else 0))

    _checked(_libc.setns(sandbox, 0))
    kept = [
        (_open(inner) if kind == "move" else _copy(_open(inner)), inner)
        for kind, inner in below
        if kind in ("move", "copy")
    ]
    _place(tree, _mount_point(path, stat.S_ISDIR(os.fstat(source).st_mode)))
    for mount, inner in kept:
        _place(mount, _open(inner))
