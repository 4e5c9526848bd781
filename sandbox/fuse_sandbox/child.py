"""What both back ends need to start and end a sandbox's first process."""

import os
import signal
import sys
from contextlib import ExitStack, suppress
from typing import IO, Any

import anyio
from anyio.abc import Process
from msgspec import Struct

Stream = int | IO[Any] | None


class Script(Struct, frozen=True):
    """Modules of `fuse_sandbox.worker` to run, in place of a program."""

    modules: tuple[str, ...]
    arguments: tuple[str, ...] = ()
    # It is process 1, which no other process inside can signal, and must reap orphans.
    init: bool = False


def memory_file(data: bytes) -> IO[bytes]:
    import tempfile

    linux = sys.platform == "linux"
    file = open(os.memfd_create("fuse"), "w+b") if linux else tempfile.TemporaryFile()  # noqa: SIM115
    file.write(data)
    file.flush()
    file.seek(0)
    return file


async def end_process(process: Process) -> None:
    """Returns when what it started has ended too, and so has let go of its locks."""
    with anyio.CancelScope(shield=True), ExitStack() as opened:
        dying = []
        if process.returncode is None:
            # bubblewrap sets its parent-death signal late, so its child is ended by name.
            for child in children(process.pid) or ():
                with suppress(OSError):
                    dying.append(descriptor := os.pidfd_open(child))
                    opened.callback(os.close, descriptor)
                with suppress(ProcessLookupError):
                    os.kill(child, signal.SIGKILL)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        with anyio.move_on_after(5):
            await process.aclose()
            # A sandbox's first process is the last one in it to end.
            for descriptor in dying:
                await anyio.wait_readable(descriptor)


def children(pid: int) -> list[int] | None:
    """Returns a process's children, or None if the system does not list them."""
    try:
        with open(f"/proc/{pid}/task/{pid}/children", "rb", buffering=0) as listing:
            return [int(child) for child in listing.read().split()]
    except OSError:
        return None
