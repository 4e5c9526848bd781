"""Starts a process under its monitor. See `worker/monitor.py`."""

import marshal
import socket
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import Process
from anyio.to_thread import run_sync

from fuse_sandbox import interpreter, seccomp
from fuse_sandbox.child import Script, Stream, end_process, memory_file
from fuse_sandbox.landlock import kernel, paths
from fuse_sandbox.spec import MAX_PROCESSES, PROXY_PORT, SandboxError, Spec
from fuse_sandbox.tables import table
from fuse_sandbox.tasks import alongside
from fuse_sandbox.worker.monitor import remove_tree

_MONITOR = (
    "processes",
    "restrict",
    "held_call",
    "held_files",
    "held_sockets",
    "terminals",
    "monitor",
)
_END_SECONDS = 30


@asynccontextmanager
async def open_monitored(
    spec: Spec, argv: Sequence[str] | Script, stdin: Stream, stdout: Stream, stderr: Stream
) -> AsyncIterator[tuple[Process, dict[str, str]]]:
    """Yields the monitor, and the variables for a program in its sandbox."""
    async with AsyncExitStack() as stack:
        private = Path(tempfile.mkdtemp(prefix="fuse-")).resolve()
        # The monitor removes it, unless that never starts.
        stack.callback(remove_tree, str(private))
        settings = await run_sync(_settings, spec, argv, private)
        channel, inner = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        stack.enter_context(channel)
        with inner, ExitStack() as files:
            modules = argv.modules if isinstance(argv, Script) else ()
            code = interpreter.bundle(*dict.fromkeys((*modules, *_MONITOR)))
            data = marshal.dumps({**settings, "channel": inner.fileno()})
            given = [files.enter_context(memory_file(each)).fileno() for each in (code, data)]
            try:
                process = await anyio.open_process(
                    [*interpreter.command(given[0]), str(given[1])],
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    cwd="/",
                    env={},
                    pass_fds=[*given, inner.fileno(), *spec.stdio],
                    start_new_session=True,
                )
            except OSError as error:
                raise SandboxError(f"Cannot start {error.filename}: {error.strerror}.") from None
        stack.push_async_callback(_end, process, channel)
        if spec.network:
            from fuse_sandbox.landlock.connections import ConnectionReceiver

            receiver = ConnectionReceiver(channel, spec.network)
            await stack.enter_async_context(alongside(receiver.serve))
        yield process, settings["variables"]


def _settings(spec: Spec, argv: Sequence[str] | Script, private: Path) -> dict[str, Any]:
    """Blocking."""
    abi, numbers = kernel.abi(), kernel.numbers()
    readable, written = paths.allowed(spec)
    paths.furnish(spec, private)
    variables = paths.variables(spec, spec.variables(), private)
    return {
        "abi": abi,
        "seccomp": numbers["seccomp"],
        "calls": {number: name for name, number in numbers.items()},
        "filters": [seccomp.program(), kernel.program(abi)],
        "readable": readable,
        "listable": paths.listable(readable),
        "writable": [*written, str(private), *table("landlock")["devices"]],
        "changeable": [*written, str(private)],
        "private": str(private),
        "ports": [PROXY_PORT, *spec.network.host_ports] if spec.network else [],
        "directory": str(private / "home" if _starts_at_home(spec, argv) else spec.directory),
        "stdio": spec.stdio,
        "max_processes": MAX_PROCESSES,
        "module": f"fuse_sandbox.worker.{argv.modules[-1]}" if isinstance(argv, Script) else "",
        "argv": list(argv.arguments if isinstance(argv, Script) else argv),
        "variables": variables,
    }


def _starts_at_home(spec: Spec, argv: Sequence[str] | Script) -> bool:
    return spec.directory == spec.home and not isinstance(argv, Script)


async def _end(process: Process, channel: socket.socket) -> None:
    """The monitor must outlive the others, as only it finds them all."""
    channel.close()
    with anyio.move_on_after(_END_SECONDS, shield=True):
        await process.wait()
    await end_process(process)
