"""Finds which command owns a TCP socket of a live sandbox, from what the kernel shows in /proc.

The worker gives each command a tag, which every process that it starts inherits.
"""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from glob import glob
from pathlib import Path

from msgspec import Struct

from fuse_sandbox.worker.processes import TAG_LIMIT


class _Socket(Struct, frozen=True):
    port: int
    listening: bool
    # As a descriptor's link in /proc names it.
    link: str


def client_tag(worker_pid: int, port: int) -> int | None:
    """The tag of the command that has connected from this port. Blocking."""
    links = {each.link for each in _sockets(worker_pid) if each.port == port and not each.listening}
    return next((tag for link, tag in _open_files(worker_pid) if link in links), None)


def listening_ports(worker_pid: int) -> set[int]:
    """Blocking."""
    return {each.port for each in _sockets(worker_pid) if each.listening}


def listener_tags(worker_pid: int) -> dict[int, int]:
    """By port, the tag of the command that listens on it. Blocking."""
    ports = {each.link: each.port for each in _sockets(worker_pid) if each.listening}
    return {ports[link]: tag for link, tag in _open_files(worker_pid) if link in ports}


def _sockets(worker_pid: int) -> Iterator[_Socket]:
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            for row in Path(f"/proc/{worker_pid}/net/{table}").read_text().splitlines()[1:]:
                _, local, _, state, *_, inode = row.split()[:10]
                yield _Socket(int(local.rpartition(":")[2], 16), state == "0A", f"socket:[{inode}]")


def _open_files(worker_pid: int) -> Iterator[tuple[str, int]]:
    """What each process below the worker has open, with its tag."""
    unvisited = _children(worker_pid)
    while unvisited:
        pid = unvisited.pop()
        with suppress(OSError):
            tag = _tag(pid)
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    yield os.readlink(f"/proc/{pid}/fd/{descriptor}"), tag
        unvisited += _children(pid)


def _tag(pid: int) -> int:
    return resource.prlimit(pid, TAG_LIMIT)[0]


def _children(pid: int) -> list[int]:
    found: list[int] = []
    for listing in glob(f"/proc/{pid}/task/*/children"):
        with suppress(OSError):
            found += map(int, Path(listing).read_text().split())
    return found
