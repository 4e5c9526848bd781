"""Makes sockets in the sandbox's network, and passes them to the daemon over a Unix socket.

A socket stays in the network where it was made, so the daemon can serve it from outside.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import sys


def open_channel(option: str) -> _socket.socket:
    """Takes `--channel=DESCRIPTOR:PORT,…`, and passes out a listener for each port."""
    descriptor, ports = option.removeprefix("--channel=").split(":")
    os.set_inheritable(int(descriptor), False)
    channel = _socket.socket(fileno=int(descriptor))
    for port in ports.split(","):
        listener = _socket.socket()
        try:
            listener.bind(("127.0.0.1", int(port)))
        except OSError as error:
            sys.exit(f"port {port} of `sandbox.network.host_ports` cannot be opened: {error}")
        listener.listen(128)
        _pass_out(channel, listener)
    return channel


def pass_new_socket(channel: _socket.socket) -> None:
    """Answers the daemon's request for an IPv4 or IPv6 socket."""
    wanted = channel.recv(1)
    if not wanted:
        raise EOFError
    try:
        _pass_out(channel, _socket.socket(_socket.AF_INET6 if wanted == b"6" else _socket.AF_INET))
    except OSError:
        channel.send(b"-")


def _pass_out(channel: _socket.socket, handed: _socket.socket) -> None:
    descriptor = handed.fileno().to_bytes(4, sys.byteorder)
    channel.sendmsg([b"+"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptor)])
    handed.close()


def main(argv: list[str]) -> None:
    open_channel(argv[0]).close()
    # Python ignores these, and a program would inherit that.
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.execvp(argv[1], argv[1:])
    except OSError as error:
        sys.exit(f"bwrap: execvp {argv[1]}: {error.strerror}")
