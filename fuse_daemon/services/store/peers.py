"""The processes that share one SQLite file. Each binds a datagram socket in a private folder.

The kernel closes the socket of a process that dies, so a refusal proves that its leases are void.
A datagram names a loop that changed, so nobody polls.
"""

import os
import socket
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

import anyio

# Linux queues at least this many datagrams. A longer backlog may have lost some.
_SAFE_BACKLOG = 10
_MAX_ADDRESS = 100
_LEFTOVER_SECONDS = 60


class Peers:
    def __init__(self, folder: Path, instance: str) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._folder = folder
        self._instance = instance
        self._descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        self._socket = _datagram_socket()
        try:
            self._socket.bind(self._address(instance))
            (folder / instance).chmod(0o600)
        except OSError:
            self.close()
            raise
        self._remove_leftovers()

    def is_alive(self, instance: str) -> bool:
        if instance == self._instance:
            return True
        with _datagram_socket() as probe:
            try:
                probe.connect(self._address(instance))
            except (ConnectionRefusedError, FileNotFoundError):
                return False
        return True

    def announce(self, loop_ids: Collection[str]) -> None:
        """Never fails: the change is already committed."""
        with suppress(OSError):
            for peer in os.listdir(self._descriptor):
                if peer != self._instance:
                    with suppress(OSError), _datagram_socket() as sender:
                        for loop_id in loop_ids:
                            sender.sendto(loop_id.encode(), self._address(peer))

    async def watch(self, changed: Callable[[str | None], None]) -> None:
        while True:
            await anyio.wait_readable(self._socket)
            backlog: list[str] = []
            with suppress(BlockingIOError):
                while len(backlog) < _SAFE_BACKLOG:
                    backlog.append(self._socket.recv(4096).decode())
            for loop_id in dict.fromkeys(backlog) if len(backlog) < _SAFE_BACKLOG else [None]:
                changed(loop_id)

    def close(self) -> None:
        with suppress(OSError):
            (self._folder / self._instance).unlink()
        self._socket.close()
        os.close(self._descriptor)

    def _address(self, instance: str) -> str:
        path = str(self._folder / instance)
        fits = len(os.fsencode(path)) <= _MAX_ADDRESS
        return path if fits else f"/proc/self/fd/{self._descriptor}/{instance}"

    def _remove_leftovers(self) -> None:
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                # A socket that is being bound refuses for a moment too.
                old = path.stat().st_mtime < time.time() - _LEFTOVER_SECONDS
                if old and not self.is_alive(path.name):
                    path.unlink()


def _datagram_socket() -> socket.socket:
    created = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    created.setblocking(False)
    return created
