"""Starts the per-user daemon, which outlives this process and so inherits next to nothing."""

import fcntl
import os
import subprocess
import time
from collections.abc import Callable
from typing import TypeVar

from fuse_client.errors import ClientError
from fuse_client.process import trusted_argv
from fuse_proto.local import fuse_home, log_path, socket_path

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_KEPT_NAMES = ("HOME", "LANG", "FUSE_PG_DSN")
_KEPT_PREFIXES = ("LC_", "SSL_CERT_")
_PATIENCE_SECONDS = 60
_LOG_TAIL_BYTES = 256 * 1024

T = TypeVar("T")


def start_daemon(dial: Callable[[], T | None]) -> T:
    """Returns the first connection that `dial` gets."""
    home = fuse_home()
    run_directory = os.path.dirname(socket_path(home))
    try:
        os.makedirs(home, 0o700, exist_ok=True)
        os.makedirs(run_directory, 0o700, exist_ok=True)
        with open(os.path.join(run_directory, "start.lock"), "ab", opener=_private) as lock:
            # Of many clients at once, one spawns and the others then find its socket.
            fcntl.flock(lock, fcntl.LOCK_EX)
            return dial() or _spawn_and_wait(home, dial)
    except OSError as error:
        raise ClientError(
            f"cannot start the daemon in {home}: {error.strerror}. "
            "Fix the directory, or set FUSE_HOME to one that you can write."
        ) from None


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


def _spawn_and_wait(home: str, dial: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with open(log_path(home), "ab", opener=_private) as log:
        logged_before = log.tell()
        daemon = None
        while time.monotonic() < deadline:
            if connection := dial():
                return connection
            # Exit code 0 means that another daemon held the lock; it may have been on its way out.
            if daemon is None or daemon.poll() == 0:
                daemon = subprocess.Popen(
                    trusted_argv("daemon", "run", "--auto"),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd="/",
                    env=_daemon_environment(home),
                    start_new_session=True,
                )
            elif daemon.returncode:
                break
            time.sleep(0.005)
    said = log_tail(home, 10, logged_before) or "(nothing)"
    if daemon and daemon.returncode and said.startswith("fuse: "):  # such as a broken config
        raise ClientError(said.removeprefix("fuse: "))
    raise ClientError(f"the daemon did not start. It wrote to {log_path(home)}:\n{said}")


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
