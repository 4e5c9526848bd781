"""Changes a file's mode, owner or times for a command. Landlock would allow that on any file."""

import errno
import os

from fuse_sandbox.worker.held_call import HeldCall, lies_in, refusal
from fuse_sandbox.worker.restrict import checked, libc

_WORKING_DIRECTORY, _NO_FOLLOW, _EMPTY_PATH = -100, 0x100, 0x1000
# The positions of each call's descriptor, path, first value and flags.
FILE_CALLS: dict[str, tuple[int | None, int | None, int, int | None]] = {
    "chmod": (None, 0, 1, None),
    "fchmod": (0, None, 1, None),
    "fchmodat": (0, 1, 2, None),
    "chown": (None, 0, 1, None),
    "lchown": (None, 0, 1, None),
    "fchown": (0, None, 1, None),
    "fchownat": (0, 1, 2, 4),
    "utimensat": (0, 1, 2, 3),
}


def change_metadata(name: str, call: HeldCall, writable: list[str]) -> None:
    at_descriptor, at_path, at_value, at_flags = FILE_CALLS[name]
    directory = _WORKING_DIRECTORY if at_descriptor is None else call.integer(at_descriptor)
    flags = _NO_FOLLOW * (name == "lchown") if at_flags is None else call.integer(at_flags)
    path = b""
    if at_path is not None and (name != "utimensat" or call.arguments[at_path]):
        path = call.text(at_path)
        if not path and not flags & _EMPTY_PATH:
            raise refusal(errno.ENOENT)
    file = call.locate(path, directory, follow=not flags & _NO_FOLLOW)
    try:
        if not lies_in(file, writable):
            raise refusal(errno.EACCES)
        opened = b"/proc/self/fd/%d" % file
        if "chmod" in name:
            os.chmod(opened, call.integer(at_value) & 0o7777)
        elif "chown" in name:
            checked(libc.chown(opened, call.integer(at_value), call.integer(at_value + 1)))
        else:
            times = call.memory(at_value, 32).ljust(32) if call.arguments[at_value] else None
            checked(libc.utimensat(_WORKING_DIRECTORY, opened, times, 0))
    finally:
        os.close(file)
    call.finish()
