"""Puts the calling process under Landlock and seccomp, for good."""

import ctypes
import os
import stat
from _struct import pack

libc = ctypes.CDLL(None, use_errno=True)

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_CHAR, _MAKE_BLOCK, _TRUNCATE, _IOCTL_DEV = 1 << 6, 1 << 11, 1 << 14, 1 << 15
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV
_BIND_AND_CONNECT = _SIGNALS_AND_ABSTRACT_SOCKETS = 3
_IOCTL_ABI, SCOPE_ABI = 5, 6
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITIES_V3 = 0x20080522
_SET_MODE_FILTER = 1
# The second keeps a signal from restarting a call that the monitor has begun to carry out.
_NEW_LISTENER, _WAIT_KILLABLE = 8, 32


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _call(*arguments: int | bytes | None) -> int:
    wide = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return checked(libc.syscall(*wide))


def kernel_abi() -> int:
    """Raises OSError where Landlock is absent or turned off."""
    return _call(_CREATE_RULESET, None, 0, 1)


def drop_privileges() -> None:
    """With `no_new_privs`, not even root gets a capability back by starting a program."""
    checked(libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    checked(libc.capset(pack("Ii", _CAPABILITIES_V3, 0), bytes(24)))


def restrict_access(
    abi: int, readable: list[str], writable: list[str], listable: list[str]
) -> None:
    """No TCP port is allowed: the monitor binds and connects in a command's place."""
    handled = (_IOCTL_DEV << 1 if abi >= _IOCTL_ABI else _IOCTL_DEV) - 1
    scoped = _SIGNALS_AND_ABSTRACT_SOCKETS if abi >= SCOPE_ABI else 0
    ruleset = _call(_CREATE_RULESET, pack("QQQ", handled, _BIND_AND_CONNECT, scoped), 24, 0)
    write = handled & ~(_MAKE_CHAR | _MAKE_BLOCK)
    for paths, rights in (readable, _READ), (writable, write), (listable, _READ_DIR):
        for path in paths:
            try:
                place = os.open(path, os.O_PATH)
            except (FileNotFoundError, PermissionError):
                continue
            allowed = rights if stat.S_ISDIR(os.fstat(place).st_mode) else rights & _FOR_FILES
            _call(_ADD_RULE, ruleset, 1, pack("=Qi", allowed, place), 0)
            os.close(place)
    _call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def install_filter(seccomp_call: int, program: bytes, *, listen: bool = False) -> int:
    """With `listen`, returns the descriptor on which the held calls arrive."""
    code = ctypes.create_string_buffer(program)
    header = pack("HP", len(program) // 8, ctypes.addressof(code))
    flags = _NEW_LISTENER | _WAIT_KILLABLE if listen else 0
    return _call(seccomp_call, _SET_MODE_FILTER, flags, header)
