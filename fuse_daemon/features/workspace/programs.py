"""Runs a hook in the loop's sandbox, and gives a repository's MCP server one like it."""

import math
import os
import shlex
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

import anyio
from anyio.abc import UNIXSocketStream
from msgspec.structs import replace

from fuse_daemon.core.config.layers import changed
from fuse_daemon.core.errors import FuseError
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import CallContext
from fuse_daemon.engine.workspace_access import (
    Program,
    ProgramResult,
    ServerProcess,
    refuse_unconfined,
)
from fuse_daemon.features.workspace.commands import CommandRunner
from fuse_daemon.features.workspace.layout import host_spec
from fuse_proto.text import one_line
from fuse_sandbox.clock import Clock
from fuse_sandbox.live import Sandbox
from fuse_sandbox.process import open_process
from fuse_sandbox.running import Ran, RunningCall
from fuse_sandbox.worker.spawn import END_OF_INPUT, NO_INPUT, PIPE

# In a variable, as any user of the machine can read a command line, and a key may be in it.
_PROGRAM = "fuse_program"
_START = f'eval "unset {_PROGRAM}; exec -- ${_PROGRAM}"'
# The worker merges both outputs, so stderr waits in a file and follows a marker.
_APART = (
    'errors=$(mktemp) && exec 3>"$errors" 4<"$errors" && rm "$errors" || exit 126\n'
    f"({_START}) 2>&3 3>&- 4<&-; code=$?; printf %s MARKER; tail -c 16000 <&4; exit $code"
)
OpenShell = Callable[[LoopContext, tuple[int, ...]], AbstractAsyncContextManager[CommandRunner]]


async def run_program(
    shell: CommandRunner, program: Program, input: bytes, timeout: float, call: CallContext
) -> ProgramResult:
    marker = os.urandom(16).hex()
    ran = await _run(shell, program, _APART.replace("MARKER", marker), input, timeout, call)
    stdout, _, stderr = ran.output.partition(marker)
    notes = "".join(f"\n[{note}]" for note in ran.notes if ran.code)
    return ProgramResult(ran.code, stdout, stderr + notes, ran.timed_out)


@asynccontextmanager
async def open_server(
    context: LoopContext,
    program: Program,
    open_shell: OpenShell,
) -> AsyncIterator[ServerProcess]:
    """In a sandbox of its own, so that no command can read its variables.

    It gets none of the variables and credentials that the user lends to commands.
    """
    refuse_unconfined(context)
    config = context.config
    config = changed(config, sandbox=changed(config.sandbox, pass_env=()), credentials={})
    context = replace(context, config=config)
    if not config.sandbox.enabled:
        spec = host_spec(context)
        variables = {**spec.environment, **program.variables}
        spec = replace(spec, directory=program.directory, environment=variables)
        async with open_process(spec, ["env", *program.argv]) as process:
            yield process
        return
    async with AsyncExitStack() as stack:
        ours, theirs = zip(*(socket.socketpair() for _ in range(3)), strict=True)
        for end in theirs:
            stack.enter_context(end)
        streams = [
            await stack.enter_async_context(await UNIXSocketStream.from_socket(s)) for s in ours
        ]
        server, stdio = _SandboxedServer(*streams), tuple(end.fileno() for end in theirs)
        async with open_shell(context, stdio) as shell, anyio.create_task_group() as tasks:
            tasks.start_soon(server.serve, shell, program, theirs)
            yield server
            tasks.cancel_scope.cancel()


class _SandboxedServer:
    def __init__(
        self, stdin: UNIXSocketStream, stdout: UNIXSocketStream, stderr: UNIXSocketStream
    ) -> None:
        self.stdin, self.stdout, self.stderr = stdin, stdout, stderr
        self.returncode: int | None = None
        self._ended = anyio.Event()

    async def wait(self) -> int:
        await self._ended.wait()
        return self.returncode or 0

    async def serve(
        self, shell: CommandRunner, program: Program, ends: tuple[socket.socket, ...]
    ) -> None:
        call = CallContext(f"server_{os.urandom(8).hex()}")
        try:
            ran = await _run(shell, program, _START, None, math.inf, call)
            self.returncode, last_words = ran.code, " ".join(ran.notes)
        except FuseError as error:
            self.returncode, last_words = 126, str(error)
        if last_words:
            ends[2].send(f"Error: {one_line(last_words)[:2000]}\n".encode(), socket.MSG_DONTWAIT)
        # The worker still holds these ends, so closing them would not tell the reader.
        for end in ends[1:]:
            end.shutdown(socket.SHUT_WR)
        self._ended.set()


async def _run(
    shell: CommandRunner,
    program: Program,
    script: str,
    input: bytes | None,
    timeout: float,
    call: CallContext,
) -> Ran:
    async def feed(running: RunningCall) -> None:
        if input is not None:
            await running.write(input + END_OF_INPUT)

    async def execute(sandbox: Sandbox, _: str, directory: str, clock: Clock) -> Ran:
        variables = {**program.variables, _PROGRAM: shlex.join(program.argv)}
        stdin = NO_INPUT if input is None else PIPE
        return await sandbox.run(script, directory, clock, feed, stdin, variables)

    # As a comment: the gate has not judged this text, so it must not open git's credentials.
    shown = f"# {one_line(program.title)}"
    return await shell.run(shown, str(program.directory), timeout, call, execute=execute)
