"""A blocking connection to the per-user daemon."""

import _socket  # `socket` only wraps it, and its import would cost each task 4 ms
import os
import select
import sys
from collections import deque

from fuse_client.daemon.launcher import start_daemon, wait_for_exit
from fuse_client.daemon.wire import Json, LineDecoder, encode_request, result_of
from fuse_client.errors import ClientError, Disconnected, Refused
from fuse_client.process import terminal_device, working_directory
from fuse_proto import __version__
from fuse_proto.local import OUTDATED_DAEMON, SocketAddress, fuse_home, socket_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket

_REPLY_SECONDS = 120
_READ_AHEAD = 10_000


def dial() -> "Connection | None":
    """Connects to the daemon. Returns None if none answers."""
    path = socket_path(fuse_home())
    link = _socket.socket(_socket.AF_UNIX)
    try:
        with SocketAddress(path) as address:
            link.connect(address)
    except OSError as error:
        link.close()
        if isinstance(error, FileNotFoundError | ConnectionError):
            return None
        raise ClientError(
            f"cannot reach the daemon at {path}: {error.strerror}. "
            "Fix the directory, or set FUSE_HOME to one of your own."
        ) from None
    # Requests carry the environment, API keys and all.
    if _peer_uid(link, path) != os.geteuid():
        link.close()
        raise ClientError(f"{path} belongs to another user. Set FUSE_HOME to your own directory.")
    try:
        # A daemon that was just killed takes connections until its last thread has gone.
        return Connection(link)
    except Disconnected:
        link.close()
        return None


def dial_or_start() -> "Connection":
    return dial() or start_daemon(dial)


def identity() -> Json:
    """The `client` parameter: a loop takes its directory and environment from it."""
    return {
        "version": __version__,
        "cwd": working_directory(),
        "env": dict(os.environ),
        "terminal": terminal_device(),
    }


def _peer_uid(link: _socket.socket, path: str) -> int:
    if sys.platform != "linux":
        return os.stat(path).st_uid
    return memoryview(link.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)).cast("I")[1]


class Connection:
    def __init__(self, link: _socket.socket) -> None:
        self._link = link
        self.events: deque[Json] = deque()
        self._decoder = LineDecoder()
        self._requests = 0
        self._reply: Json | None = None
        self.status = self._request("daemon.status", {})  # as it was on connecting

    @property
    def link(self) -> "socket.socket":
        """The socket, as asyncio takes it."""
        import socket

        if not isinstance(self._link, socket.socket):
            self._link = socket.socket(fileno=self._link.detach())
        return self._link

    def call(self, method: str, **params: object) -> Json:
        """Calls a loop method as this client, and replaces a daemon of another version."""
        params["client"] = identity()
        try:
            return self._request(method, params)
        except Refused as refusal:
            if refusal.code != OUTDATED_DAEMON:
                raise
        self._replace_daemon()
        return self._request(method, params)

    def replace_if_outdated(self) -> None:
        if self.status["version"] != __version__:
            self._replace_daemon()

    def _replace_daemon(self) -> None:
        if not self.stop_daemon(if_idle=True):
            raise ClientError(
                "a daemon of another fuse version is still at work. "
                "Try again when it is done, or end it with `fuse daemon stop`."
            )
        fresh = dial_or_start()
        self._link, self.status, self._decoder = fresh._link, fresh.status, LineDecoder()

    def _request(self, method: str, params: Json) -> Json:
        self._requests += 1
        self._reply = None
        try:
            self._link.sendall(encode_request(self._requests, method, params))
        except OSError:
            raise Disconnected from None
        while self._reply is None:
            if not self.receive(_REPLY_SECONDS):
                raise ClientError("the daemon does not answer. See `fuse daemon logs`.")
        return result_of(self._reply)

    def next_event(self) -> Json:
        while not self.events:
            self.receive(None)
        return self.events.popleft()

    def upcoming(self) -> deque[Json]:
        """The events that have arrived and that `next_event` has not yet given."""
        while len(self.events) < _READ_AHEAD and self.receive(0):
            pass
        return self.events

    def receive(self, seconds: float | None) -> bool:
        """Reads the messages that have arrived. Returns False if none came in time."""
        if not select.select([self._link], [], [], seconds)[0]:
            return False
        try:
            data = self._link.recv(1 << 16)
        except OSError:
            data = b""
        if not data:
            raise Disconnected
        for message in self._decoder.feed(data):
            if message.get("method") == "loop.event":
                self.events.append(message["params"]["event"])
            elif message.get("method") == "loop.error":
                raise ClientError(message["params"]["message"])
            elif "method" not in message and message.get("id") in (self._requests, None):
                self._reply = message
        return True

    def stop_daemon(self, *, if_idle: bool) -> bool:
        """Returns once the process has gone, or False if it is busy and may stay."""
        try:
            if not self._request("daemon.stop", {"if_idle": if_idle})["stopping"]:
                return False
        except Disconnected:
            pass  # it went before it could reply
        self._link.close()
        wait_for_exit(self.status["pid"])
        return True
