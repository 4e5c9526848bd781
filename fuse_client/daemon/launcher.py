"""Starts the per-user daemon, which outlives this process and so inherits next to nothing."""

import fcntl
import os
import select
import time

from fuse_client.errors import ClientError
from fuse_client.process import trusted_argv
from fuse_proto.local import fuse_home, log_path, socket_path

TYPE_CHECKING = False  # importing `typing` would delay the daemon's start
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    T = TypeVar("T")

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_KEPT_NAMES = ("HOME", "LANG", "FUSE_PG_DSN")
_KEPT_PREFIXES = ("LC_", "SSL_CERT_")
_PATIENCE_SECONDS = 60
# The daemon's descriptor of the pipe.
_READY = 3
_LOG_TAIL_BYTES = 256 * 1024


def start_daemon(dial: "Callable[[], T | None]") -> "T":
    """Returns the first connection that `dial` gets.

    With no socket there, the daemon starts before the first `dial`, which may import meanwhile.
    """
    home = fuse_home()
    run_directory = os.path.dirname(socket_path(home))
    try:
        os.makedirs(home, 0o700, exist_ok=True)
        os.makedirs(run_directory, 0o700, exist_ok=True)
        with open(os.path.join(run_directory, "start.lock"), "ab", opener=_private) as lock:
            # Of many clients at once, one spawns and the others then find its socket.
            fcntl.flock(lock, fcntl.LOCK_EX)
            return (dial() if has_socket() else None) or _spawn_and_wait(home, dial)
    except OSError as error:
        raise ClientError(
            f"cannot start the daemon in {home}: {error.strerror}. "
            "Fix the directory, or set FUSE_HOME to one that you can write."
        ) from None


def has_socket() -> bool:
    """Also true where the path cannot be looked at, so that `dial` says why."""
    try:
        os.stat(socket_path(fuse_home()))
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True


def _daemon_environment(home: str) -> dict[str, str]:
    environment = {
        name: value
        for name, value in os.environ.items()
        if name in _KEPT_NAMES or name.startswith(_KEPT_PREFIXES)
    }
    import_path = [os.path.abspath(p) for p in os.environ.get("PYTHONPATH", "").split(":") if p]
    if os.path.abspath(f"{__file__}/../../..") in import_path:
        environment["PYTHONPATH"] = ":".join(import_path)
    return environment | {"FUSE_HOME": home, "PATH": _SYSTEM_PATH}


def log_tail(home: str, lines: int, start: int = 0) -> str:
    with open(log_path(home), "rb") as log:
        log.seek(max(start, os.fstat(log.fileno()).st_size - _LOG_TAIL_BYTES))
        return "\n".join(log.read().decode(errors="replace").splitlines()[-lines:])


def wait_for_exit(pid: int) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while _is_running(pid):
        if time.monotonic() > deadline:
            raise ClientError(f"the daemon has not stopped. End it with `kill -9 {pid}`.")
        time.sleep(0.005)


def _spawn_and_wait(home: str, dial: "Callable[[], T | None]") -> "T":
    deadline, code = time.monotonic() + _PATIENCE_SECONDS, 0
    with open(log_path(home), "ab", opener=_private) as log:
        logged_before, daemon = log.tell(), 0
        while not code and (left := deadline - time.monotonic()) > 0:
            if not daemon:
                daemon, ready = _spawn(home, log.fileno())
                with open(ready, "rb", buffering=0):
                    if connection := dial():
                        return connection
                    # The pipe closes when the daemon serves, or exits.
                    select.select([ready], [], [], left)
            if connection := dial():
                return connection
            time.sleep(0.005)
            # Exit code 0 means that another daemon held the lock; it may have been on its way out.
            if (ended := os.waitpid(daemon, os.WNOHANG))[0]:
                daemon, code = 0, ended[1]
    said = log_tail(home, 10, logged_before) or "(nothing)"
    if code and said.startswith("fuse: "):  # such as a broken config
        raise ClientError(said.removeprefix("fuse: "))
    raise ClientError(f"the daemon did not start. It wrote to {log_path(home)}:\n{said}")


def _spawn(home: str, log: int) -> tuple[int, int]:
    """Returns the pid and the pipe's end. Importing `subprocess` would delay the start."""
    ready, its_end = os.pipe()
    # The caller may have closed a standard stream, so that these have a number that is needed.
    sources = [fcntl.fcntl(n, fcntl.F_DUPFD_CLOEXEC, _READY + 1) for n in (log, its_end)]
    others = (n for n in map(int, os.listdir("/dev/fd")) if n > _READY)
    actions: list[tuple[int | str, ...]] = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_DUP2, sources[0], 1),
        (os.POSIX_SPAWN_DUP2, sources[0], 2),
        (os.POSIX_SPAWN_DUP2, sources[1], _READY),
        *((os.POSIX_SPAWN_CLOSE, n) for n in others if _is_inherited(n)),
    ]
    argv, environment = trusted_argv("daemon-on-demand", str(_READY)), _daemon_environment(home)
    try:
        return os.posix_spawn(argv[0], argv, environment, file_actions=actions, setsid=True), ready
    finally:
        for descriptor in (its_end, *sources):
            os.close(descriptor)


def _is_inherited(descriptor: int) -> bool:
    try:
        return os.get_inheritable(descriptor)
    except OSError:  # that of the listing itself
        return False


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
        if not os.path.isdir("/proc/self"):
            return True
        with open(f"/proc/{pid}/stat", "rb") as stat:
            # A container may have no init to reap it.
            return stat.read().rpartition(b")")[2].split()[0] != b"Z"
    except (ProcessLookupError, FileNotFoundError):
        return False


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
