"""The system calls that nothing in a sandbox may make."""

import errno
import os
import socket
import termios
from functools import cache
from typing import Any

from fuse_sandbox.spec import SandboxUnavailable
from fuse_sandbox.tables import table

_CLONE_NEWUSER = 0x10000000
_PTRACE_ATTACH, _PTRACE_SEIZE = 16, 0x4206
# The kernel reads only the low half of an `int` argument, so a rule must ignore the high half.
_INT = 0xFFFFFFFF


def library() -> Any:
    try:
        import pyseccomp
    except (ImportError, RuntimeError, OSError) as error:
        raise SandboxUnavailable(
            f"The sandbox cannot start: libseccomp did not load ({error}). "
            "Install it: sudo apt install libseccomp2"
        ) from None
    return pyseccomp


@cache
def program() -> bytes:
    """Compiled BPF. A call through another architecture's table kills the caller."""
    seccomp = library()
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    deny = seccomp.ERRNO(errno.EPERM)
    for name in table("seccomp")["denied"]:
        rules.add_rule(deny, name)
    for name in table("seccomp")["absent"]:
        rules.add_rule(seccomp.ERRNO(errno.ENOSYS), name)
    for name, position, mask, value in (
        ("clone", 0, _CLONE_NEWUSER, _CLONE_NEWUSER),
        ("ioctl", 1, _INT, termios.TIOCSTI),
        ("ioctl", 1, _INT, termios.TIOCLINUX),
        # A debugger may still trace the children that it starts.
        ("ptrace", 0, _INT, _PTRACE_ATTACH),
        ("ptrace", 0, _INT, _PTRACE_SEIZE),
    ):
        rules.add_rule(deny, name, seccomp.Arg(position, seccomp.MASKED_EQ, mask, value))
    # Other families, such as vsock, are not confined by a network namespace.
    unsupported = seccomp.ERRNO(errno.EAFNOSUPPORT)
    rules.add_rule(unsupported, "socket", seccomp.Arg(0, seccomp.GT, socket.AF_NETLINK))
    for family in set(range(socket.AF_NETLINK)) - {socket.AF_UNIX, socket.AF_INET, socket.AF_INET6}:
        rules.add_rule(unsupported, "socket", seccomp.Arg(0, seccomp.EQ, family))
    return compiled(rules)


def compiled(rules: Any) -> bytes:
    with open(os.memfd_create("seccomp"), "w+b") as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
