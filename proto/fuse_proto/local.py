"""How a client finds the per-user daemon. On the client's start-up path: keep imports light."""

import os

# sockaddr_un holds 108 bytes on Linux and 104 on macOS, with the terminator.
_MAX_ADDRESS = 103
MAX_MESSAGE_BYTES = 16 * 1024 * 1024
PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
OUTDATED_DAEMON = -32001
NO_MODEL_CONFIGURED = -32002


def fuse_home() -> str:
    return os.path.realpath(os.path.expanduser(os.environ.get("FUSE_HOME") or "~/.fuse"))


def socket_path(home: str) -> str:
    return os.path.join(home, "run", "daemon.sock")


def log_path(home: str) -> str:
    return os.path.join(home, "daemon.log")


class SocketAddress:
    """A context that gives an address for `bind` or `connect`, however long the path is."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._directory: int | None = None

    def __enter__(self) -> str:
        if len(os.fsencode(self._path)) <= _MAX_ADDRESS:
            return self._path
        directory, name = os.path.split(self._path)
        self._directory = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        return f"/proc/self/fd/{self._directory}/{name}"

    def __exit__(self, *_: object) -> None:
        if self._directory is not None:
            os.close(self._directory)
