"""Opens terminals for jobs. Landlock closes /dev/pts, so at that level the monitor opens them."""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import sys

_ROWS, _COLUMNS = 50, 200
# In the worker at the Landlock level, its link to the monitor.
monitor: list[_socket.socket] = []


def open_terminal() -> tuple[int, int]:
    """The near end, and the job's."""
    import termios

    near, far = _ask(monitor[0]) if monitor else os.openpty()
    termios.tcsetwinsize(far, (_ROWS, _COLUMNS))
    return near, far


def answer(worker: _socket.socket) -> bool:
    """In the monitor. False once the worker has closed its end."""
    if not worker.recv(1):
        return False
    try:
        ends = os.openpty()
    except OSError:
        worker.send(b"-")
        return True
    numbers = b"".join(end.to_bytes(4, sys.byteorder) for end in ends)
    worker.sendmsg([b"+"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)])
    for end in ends:
        os.close(end)
    return True


def start_on(terminal: int, program: str, argv: list[str], variables: dict[str, str]) -> int:
    """`posix_spawn` can give a controlling terminal only by opening its name."""
    if pid := os.fork():
        return pid
    try:
        os.login_tty(terminal)
        for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
            _signal.signal(number, _signal.SIG_DFL)
        os.execve(program, argv, variables)
    finally:
        os._exit(127)


def _ask(link: _socket.socket) -> tuple[int, int]:
    link.send(b"?")
    if not (passed := link.recvmsg(1, _socket.CMSG_SPACE(8), _socket.MSG_CMSG_CLOEXEC)[1]):
        raise OSError("no terminal could be opened")
    near, far = memoryview(passed[0][2]).cast("i")
    return near, far
