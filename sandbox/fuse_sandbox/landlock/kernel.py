"""What this kernel's Landlock can do, and the seccomp filter that supplies the rest."""

import errno
import fcntl
import platform
import socket
from functools import cache

from fuse_sandbox import seccomp
from fuse_sandbox.diagnosis import unavailable
from fuse_sandbox.tables import table
from fuse_sandbox.worker.held_files import FILE_CALLS
from fuse_sandbox.worker.monitor import PROCESS_CALLS, SIGNAL_CALLS
from fuse_sandbox.worker.restrict import SCOPE_ABI, kernel_abi

MIN_ABI = 4
_MACHINES = ("x86_64", "aarch64")
_INT = 0xFFFFFFFF
_NOTIFY = 0x7FC00000
_NEW_LISTENER = 8
_F_SETOWN_EX = 15
_FIOSETOWN, _SIOCSPGRP = 0x8901, 0x8902
# FS_IOC_SETFLAGS, FSSETXATTR, SETVERSION and ENABLE_VERITY change a file opened only for reading.
_FILE_IOCTLS = (0x40086602, 0x401C5820, 0x40087602, 0x40806685)


def abi() -> int:
    """Raises SandboxUnavailable if this kernel cannot keep the level's promises."""
    if platform.machine() not in _MACHINES:
        raise unavailable("level landlock needs x86-64 or ARM64", "Use `sandbox.level: full`.")
    try:
        version = kernel_abi()
    except OSError as error:
        raise unavailable(
            f"this kernel offers no Landlock ({error.strerror})",
            "It needs Linux 6.7 or later, with `landlock` in the boot option `lsm`.",
        ) from None
    if version < MIN_ABI:
        raise unavailable(
            f"this kernel has version {version} of Landlock, and fuse needs {MIN_ABI}",
            "Use Linux 6.7 or later. A container has the kernel of its host.",
        )
    return version


@cache
def numbers() -> dict[str, int]:
    """Of `seccomp`, and of the calls that the monitor answers and this architecture has."""
    library = seccomp.library()
    held = (*FILE_CALLS, *PROCESS_CALLS, *SIGNAL_CALLS, "socket", "bind", "connect", "fcntl")
    found = {
        name: library.resolve_syscall(library.Arch.NATIVE, name) for name in (*held, "seccomp")
    }
    return {name: number for name, number in found.items() if number >= 0}


@cache
def program(version: int) -> bytes:
    """Compiled BPF, to load on top of the filter that both levels have."""
    library = seccomp.library()
    rules, deny = library.SyscallFilter(library.ALLOW), library.ERRNO(errno.EPERM)

    def equal(position: int, value: int, mask: int = _INT) -> object:
        return library.Arg(position, library.MASKED_EQ, mask, value)

    for name in (*FILE_CALLS, "bind", "connect"):
        rules.add_rule(_NOTIFY, name)
    for family in (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6):
        rules.add_rule(_NOTIFY, "socket", equal(0, family))
    # Routing tells programs the machine's addresses. Other protocols can reach processes.
    rules.add_rule(deny, "socket", equal(0, socket.AF_NETLINK), library.Arg(2, library.NE, 0))
    for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
        rules.add_rule(deny, "socketpair", equal(1, kind, 0xF))
    # Fast Open connects without `connect`.
    for name, position in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
        rules.add_rule(deny, name, equal(position, socket.MSG_FASTOPEN, socket.MSG_FASTOPEN))
    for name, position in PROCESS_CALLS.items():
        if position == 0:
            rules.add_rule(_NOTIFY, name, library.Arg(0, library.NE, 0))
    # Their first argument says whether the second is a process, a group or a user.
    for name, process in (("setpriority", 0), ("ioprio_set", 1)):
        rules.add_rule(_NOTIFY, name, equal(0, process))
        for wider in (process + 1, process + 2):
            rules.add_rule(deny, name, equal(0, wider))
    # A listener of a command's own could answer in the monitor's place.
    rules.add_rule(deny, "seccomp", equal(1, _NEW_LISTENER, _NEW_LISTENER))
    requests = list(_FILE_IOCTLS)
    if version < SCOPE_ABI:
        for name in SIGNAL_CALLS:
            rules.add_rule(_NOTIFY, name)
        rules.add_rule(library.ERRNO(errno.ENOSYS), "pidfd_send_signal")
        # The owner of a descriptor gets its signals.
        rules.add_rule(_NOTIFY, "fcntl", equal(1, fcntl.F_SETOWN))
        rules.add_rule(deny, "fcntl", equal(1, _F_SETOWN_EX))
        requests += (_FIOSETOWN, _SIOCSPGRP)
    for request in requests:
        rules.add_rule(deny, "ioctl", equal(1, request))
    for listed, number in (("absent", errno.ENOSYS), ("unsupported", errno.EOPNOTSUPP)):
        for name in table("landlock")[listed]:
            rules.add_rule(library.ERRNO(number), name)
    return seccomp.compiled(rules)
