"""A system call that seccomp holds until the monitor answers it.

Another thread can change the caller's memory and descriptors meanwhile. So a call that is judged by
those is carried out by the monitor, on its own copy, and never handed back to the kernel.
"""

import ctypes
import errno
import os
from _struct import pack, unpack_from

from fuse_sandbox.worker.restrict import checked, libc

_RECEIVE, _SEND, _IS_VALID, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_CONTINUE = 1
_AT_NUMBER, _AS_RESULT = 1, 2
_MAX_PATH = 4096


def refusal(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class HeldCall:
    def __init__(self, listener: int) -> None:
        """Takes the next one. Raises OSError if its caller has gone."""
        self._listener = listener
        data = ctypes.create_string_buffer(80)
        self._control(_RECEIVE, data)
        self._id, self.thread, _, self.number = unpack_from("QIIi", data)
        self.arguments: tuple[int, ...] = unpack_from("6Q", data, 32)

    def integer(self, position: int) -> int:
        """The kernel reads only the low half of an `int` argument."""
        return ctypes.c_int(self.arguments[position]).value

    def memory(self, position: int, size: int) -> bytes:
        descriptor = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            # The thread's number could have passed to another process.
            self._control(_IS_VALID, pack("Q", self._id))
            return os.pread(descriptor, size, self.arguments[position])
        except (OSError, OverflowError):
            raise refusal(errno.EFAULT) from None
        finally:
            os.close(descriptor)

    def text(self, position: int) -> bytes:
        text, end, _ = self.memory(position, _MAX_PATH).partition(b"\0")
        if not end:
            raise refusal(errno.ENAMETOOLONG)
        return text

    def locate(self, path: bytes, directory: int = -100, *, follow: bool = True) -> int:
        """An O_PATH descriptor for a path as the caller means it. An empty path is `directory`."""
        own = b"/proc/%d/" % self.thread
        for name, meant in ((b"/proc/self/", own), (b"/dev/fd/", own + b"fd/")):
            if path.startswith(name):
                path = meant + path[len(name) :]
        flags = os.O_PATH if follow else os.O_PATH | os.O_NOFOLLOW
        if path.startswith(b"/"):
            return os.open(path, flags)
        start = os.open(own + (b"cwd" if directory == -100 else b"fd/%d" % directory), os.O_PATH)
        if not path:
            return start
        try:
            return os.open(path, flags, dir_fd=start)
        finally:
            os.close(start)

    def finish(self, error: int = 0) -> None:
        self._control(_SEND, pack("QqiI", self._id, 0, -error, 0))

    def proceed(self) -> None:
        self._control(_SEND, pack("QqiI", self._id, 0, 0, _CONTINUE))

    def give(self, descriptor: int, flags: int, number: int | None = None) -> None:
        """Puts a descriptor at the caller's `number`, or else returns it as the call's result."""
        how = _AS_RESULT if number is None else _AT_NUMBER
        request = pack("QIIII", self._id, how, descriptor, number or 0, flags & os.O_CLOEXEC)
        self._control(_ADD_DESCRIPTOR, request)

    def _control(self, request: int, data: object) -> None:
        checked(libc.ioctl(self._listener, ctypes.c_ulong(request), data))


def lies_in(descriptor: int, folders: list[str]) -> bool:
    path = os.readlink(f"/proc/self/fd/{descriptor}")
    return f"{path}/".startswith(tuple(f"{folder}/" for folder in folders))


def is_descendant(pid: int) -> bool:
    """Of the monitor, which adopts every orphan of its sandbox."""
    while pid > 1:
        try:
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as status:
                pid = int(status.read().rpartition(b") ")[2].split()[1])
        except OSError:
            return False
        if pid == os.getpid():
            return True
    return False
