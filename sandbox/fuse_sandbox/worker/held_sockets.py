"""Makes, binds and connects a command's sockets, as Landlock cannot tell one address from another.

A connection leads to a server of the same sandbox, or to the daemon. The proxy has no port that
another process could reach: its connections are made here, and passed over the channel.
"""

import _socket
import errno
import os
import select
import sys

from fuse_sandbox.worker.held_call import HeldCall, is_descendant, lies_in, refusal
from fuse_sandbox.worker.restrict import checked, libc

_TYPE = 0xF
_MAX_ADDRESS = 128
_MAX_UNUSED, _MAX_BOUND = 256, 65536
_LISTENING = "0A"
_MAPPED = bytes(10) + b"\xff\xff"
_PROTOCOLS = {b"TCP\0": _socket.AF_INET, b"TCPv6\0": _socket.AF_INET6}


class HeldSockets:
    def __init__(self, channel: _socket.socket, ports: list[int], writable: list[str]) -> None:
        # The ports of localhost that the daemon serves.
        self.ports = set(ports)
        self._channel, self._writable = channel, writable
        # By inode. A copy is kept only until its first use, or closing it would not end it.
        self._unused: dict[int, _socket.socket] = {}
        self._bound: dict[int, None] = {}
        # The processes that bound a Unix socket.
        self._binders: dict[int, None] = {}

    def create(self, call: HeldCall) -> None:
        family, kind = call.integer(0), call.integer(1)
        is_tcp = kind & _TYPE == _socket.SOCK_STREAM and call.integer(2) in (0, _socket.IPPROTO_TCP)
        is_stream = kind & _TYPE in (_socket.SOCK_STREAM, _socket.SOCK_SEQPACKET)
        # A datagram names its own destination, out of the filter's sight.
        if not (is_stream if family == _socket.AF_UNIX else is_tcp):
            raise refusal(errno.EACCES)
        made = _new_socket(family, kind & _TYPE, kind)
        call.give(made.fileno(), kind)
        self._unused[os.fstat(made.fileno()).st_ino] = made
        if len(self._unused) > _MAX_UNUSED:
            self._unused.pop(next(iter(self._unused.copy())), None)

    def bind(self, call: HeldCall) -> None:
        inode = os.stat(_descriptor(call)).st_ino
        made = self._unused.get(inode)
        if made and made.family != _socket.AF_UNIX:
            address = _address(call)
            # A link-local address would move the socket to another interface.
            _local_port(made.family, address)
            checked(libc.bind(made.fileno(), address, len(address)))
            _remember(self._bound, inode)
            self._forget(inode)
            call.finish()
        else:
            self._forget(inode)
            _remember(self._binders, _process(call))
            # Landlock judges a Unix socket's path, and refuses every TCP port.
            call.proceed()

    def connect(self, call: HeldCall) -> None:
        """May block."""
        address = _address(call)
        made = self._unused.pop(os.stat(_descriptor(call)).st_ino, None) or _replacement(call)
        try:
            if made.family == _socket.AF_UNIX:
                self._connect_unix(call, made, address)
            elif (port := _local_port(made.family, address)) in self.ports:
                self._connect_daemon(made, port)
            elif (servers := _listeners(port)) and all(map(self._is_own, servers)):
                _connect(made, address)
            else:
                raise refusal(errno.ECONNREFUSED)
        finally:
            made.close()
        call.finish()

    def _is_own(self, inode: int) -> bool:
        """A socket that listens without a `bind` still counts as unused."""
        return inode in self._bound or inode in self._unused

    def _forget(self, inode: int) -> None:
        if made := self._unused.pop(inode, None):
            made.close()

    def _connect_daemon(self, made: _socket.socket, port: int) -> None:
        listener = _socket.socket()
        try:
            listener.bind(("127.0.0.1", 0))
            listener.listen(8)
            number = listener.getsockname()[1].to_bytes(2)
            family, host = made.family.to_bytes(2, sys.byteorder), b"\x7f\0\0\1"
            wide = made.family == _socket.AF_INET6
            _connect(made, family + number + (bytes(4) + _MAPPED) * wide + host + bytes(8))
            accepted, peer = listener._accept()  # type: ignore[attr-defined]
        finally:
            listener.close()
        try:
            # Another process may have found the port in this instant.
            if peer != (made.getsockname()[0].removeprefix("::ffff:"), made.getsockname()[1]):
                raise refusal(errno.ECONNREFUSED)
            rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, accepted.to_bytes(4, sys.byteorder))
            self._channel.sendmsg([port.to_bytes(2)], [rights])
        finally:
            os.close(accepted)

    def _connect_unix(self, call: HeldCall, made: _socket.socket, address: bytes) -> None:
        """The server is known only once connected, so another socket tries first.

        The path proves nothing, as a command can move a host's socket into its own folder.
        """
        path = address[2:].partition(b"\0")[0]
        file = call.locate(path) if path else -1
        probe = _socket.socket(_socket.AF_UNIX, made.type)
        try:
            if path and not lies_in(file, self._writable):
                raise refusal(errno.EACCES)
            if path:
                address = address[:2] + b"/proc/self/fd/%d\0" % file
            _connect(probe, address)
            peer = probe.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
            pid = int.from_bytes(peer[:4], sys.byteorder)
            # A server that goes into the background listens in a process that then ends.
            has_left = pid in self._binders and not os.path.exists(f"/proc/{pid}")
            if not (has_left or is_descendant(pid)):
                raise refusal(errno.EACCES)
            flags = _flags(call)
            os.set_blocking(probe.fileno(), not flags & os.O_NONBLOCK)
            call.give(probe.fileno(), flags, call.integer(0))
        finally:
            probe.close()
            if path:
                os.close(file)


def _remember(known: dict[int, None], number: int) -> None:
    known[number] = None
    if len(known) > _MAX_BOUND:
        del known[next(iter(known))]


def _process(call: HeldCall) -> int:
    with open(f"/proc/{call.thread}/status", "rb") as facts:
        return int(facts.read().partition(b"\nTgid:")[2].split()[0])


def _new_socket(family: int, kind: int, flags: int) -> _socket.socket:
    made = _socket.socket(family, kind)
    os.set_blocking(made.fileno(), not flags & os.O_NONBLOCK)
    if family != _socket.AF_UNIX:
        # A server on 0.0.0.0 then hears only this machine. Undoing it takes a capability.
        made.setsockopt(_socket.SOL_SOCKET, _socket.SO_BINDTODEVICE, b"lo")
    return made


def _replacement(call: HeldCall) -> _socket.socket:
    """For a socket that was bound or tried before, of which no copy is left."""
    protocol = os.getxattr(_descriptor(call), "system.sockprotoname")
    family = _socket.AF_UNIX if protocol.startswith(b"UNIX") else _PROTOCOLS.get(protocol)
    if family is None:
        raise refusal(errno.EACCES)
    made = _new_socket(family, _socket.SOCK_STREAM, flags := _flags(call))
    call.give(made.fileno(), flags, call.integer(0))
    return made


def _descriptor(call: HeldCall) -> str:
    return f"/proc/{call.thread}/fd/{call.integer(0)}"


def _flags(call: HeldCall) -> int:
    with open(f"/proc/{call.thread}/fdinfo/{call.integer(0)}", "rb") as facts:
        return int(facts.read().partition(b"flags:")[2].split()[0], 8)


def _address(call: HeldCall) -> bytes:
    if not 2 < call.integer(2) <= _MAX_ADDRESS:
        raise refusal(errno.EINVAL)
    return call.memory(1, call.integer(2))


def _local_port(family: int, address: bytes) -> int:
    """Refuses any address but the loopback and the wildcard."""
    if int.from_bytes(address[:2], sys.byteorder) != family:
        raise refusal(errno.EAFNOSUPPORT)
    host = address[4:8] if family == _socket.AF_INET else address[8:24].removeprefix(_MAPPED)
    if host not in (bytes(4), bytes(16), bytes(15) + b"\1") and (len(host) != 4 or host[0] != 127):
        raise refusal(errno.ENETUNREACH)
    return int.from_bytes(address[2:4])


def _connect(made: _socket.socket, address: bytes) -> None:
    try:
        checked(libc.connect(made.fileno(), address, len(address)))
    except OSError as error:
        if error.errno != errno.EINPROGRESS:
            raise
        waiting = select.poll()
        waiting.register(made, select.POLLOUT)
        waiting.poll()
        if number := made.getsockopt(_socket.SOL_SOCKET, _socket.SO_ERROR):
            raise refusal(number) from None


def _listeners(port: int) -> list[int]:
    """The inodes of the machine's sockets that listen on this port."""
    found = []
    for table in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):
        with open(table) as rows:
            next(rows)
            for fields in map(str.split, rows):
                # The kernel lists the listeners first.
                if fields[3] != _LISTENING:
                    break
                if fields[1].endswith(f":{port:04X}"):
                    found.append(int(fields[9]))
    return found
