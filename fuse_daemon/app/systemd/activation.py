"""Socket activation and readiness, as sd_listen_fds(3) and sd_notify(3) describe them."""

import os
import socket

_FIRST_DESCRIPTOR = 3


def inherited_listener() -> socket.socket | None:
    if os.environ.pop("LISTEN_PID", "") != str(os.getpid()) or os.environ.pop("LISTEN_FDS") == "0":
        return None
    os.set_inheritable(_FIRST_DESCRIPTOR, False)
    return socket.socket(fileno=_FIRST_DESCRIPTOR)


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)
