"""The host's Unix sockets. A read-only mount does not stop a connection to one."""

import errno
import os
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fuse_sandbox.view.roots import real


def host_sockets(seen: Iterable[Path], worker_pid: int) -> set[Path]:
    """Those bound by an absolute path, and those among `seen` that the sandbox did not bind."""
    outside = _bound("self")
    own = {path.name for path in _bound(str(worker_pid))} - {path.name for path in outside}
    listed = {real(path) for path in outside if path.is_absolute()}
    return listed.union(path for path in seen if path.name not in own)


def is_live(path: Path) -> bool:
    """Whether a server listens there. A dead server's socket needs no cover."""
    try:
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError:
        return False
    try:
        # Connecting a datagram socket sends nothing, and no server notices it.
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
            return probe.connect_ex(f"/proc/self/fd/{descriptor}") != errno.ECONNREFUSED
    finally:
        os.close(descriptor)


def _bound(process: str) -> set[Path]:
    with suppress(OSError):
        rows = [
            row.split(None, 7)
            for row in Path(f"/proc/{process}/net/unix").read_bytes().split(b"\n")
        ]
        names = {row[7] for row in rows[1:] if len(row) == 8 and row[7][:1] != b"@"}
        return {Path(os.fsdecode(name)) for name in names}
    return set()
