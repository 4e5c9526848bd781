"""The per-user socket: in a 0700 directory, and for the daemon's own uid alone."""

import fcntl
import logging
import os
import socket
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from anyio.abc import SocketAttribute, SocketListener, SocketStream

from fuse_daemon.api.jsonrpc import Peer
from fuse_daemon.api.local_methods import LocalMethods
from fuse_daemon.api.service import Service
from fuse_daemon.core.errors import BadRequest, FuseError, Unavailable
from fuse_daemon.core.principal import LOCAL_USER
from fuse_daemon.engine.gate.approval_mode import ApprovalMode
from fuse_daemon.engine.hosting.interfaces import LoopRequest
from fuse_proto.local import SocketAddress, socket_path

log = logging.getLogger("fuse")


def claim(fuse_home: Path) -> int | None:
    """Locks fuse's home for this daemon. Returns None if another daemon has the lock."""
    directory = Path(socket_path(str(fuse_home))).parent
    try:
        fuse_home.mkdir(0o700, parents=True, exist_ok=True)
        directory.mkdir(0o700, exist_ok=True)
        directory.chmod(0o700)
        lock = os.open(directory / "daemon.lock", os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return None
    except OSError as error:
        raise Unavailable(
            f"Cannot use {directory}: {error.strerror}. "
            "Fix it, or set FUSE_HOME to a directory that you can write."
        ) from None
    return lock


def listen(fuse_home: Path) -> socket.socket:
    """Binds the socket, and replaces a stale one. Call `claim` first."""
    path = socket_path(str(fuse_home))
    listener = socket.socket(socket.AF_UNIX)
    try:
        with suppress(FileNotFoundError):
            os.unlink(path)
        with SocketAddress(path) as address:
            listener.bind(address)
        os.chmod(path, 0o600)
    except OSError as error:
        raise Unavailable(f"Cannot listen on {path}: {error.strerror}. Remove it.") from None
    listener.listen(socket.SOMAXCONN)
    return listener


class UnixServer:
    def __init__(self, service: Service, stop: Callable[[], None]) -> None:
        self._service, self._stop = service, stop
        self._connections = 0
        self._last_used = time.monotonic()

    def idle_seconds(self) -> float:
        if self._connections or self._service.loops.host.loops:
            self._last_used = time.monotonic()
        return time.monotonic() - self._last_used

    async def serve(self, listener: socket.socket) -> None:
        async with await SocketListener.from_socket(listener) as accepting:
            await accepting.serve(self._connection)

    async def _connection(self, stream: SocketStream) -> None:
        async with stream:
            pid, uid = _peer(stream)
            if uid != os.geteuid():
                log.warning("refused a connection from uid %d", uid)
                return
            peer = Peer(stream, stream)
            methods = LocalMethods(self._service, peer, lambda: _origin(pid), self._stop)
            self._connections += 1
            try:
                await peer.serve(methods.table())
                await self._cancel_tied(methods.tied)
            except Exception:
                log.exception("a connection failed")
            finally:
                self._connections -= 1
                self._last_used = time.monotonic()

    async def _cancel_tied(self, loop_ids: list[str]) -> None:
        loops = self._service.loops
        for hosted in filter(None, map(loops.host.loops.get, loop_ids)):
            if hosted.working and not hosted.closing:
                with suppress(FuseError):
                    await loops.stop(hosted.record, "cancel")


def _peer(stream: SocketStream) -> tuple[int, int]:
    raw = stream.extra(SocketAttribute.raw_socket)
    if sys.platform != "linux":
        # LOCAL_PEERCRED gives a version, then the uid.
        return 0, struct.unpack_from("II", raw.getsockopt(0, 1, 76))[1]
    pid, uid, _ = struct.unpack("iII", raw.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid


def _origin(pid: int) -> LoopRequest:
    """Uses the calling process's directory and environment, as `loop-server` does."""
    try:
        directory = Path(os.readlink(f"/proc/{pid}/cwd"))
        entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
    except OSError:
        raise BadRequest("Cannot tell where the caller runs. Use `fuse loop-server`.") from None
    environment = dict(entry.partition("=")[::2] for entry in entries if entry)
    return LoopRequest(LOCAL_USER, "local", directory, environment, ApprovalMode.UNATTENDED)
