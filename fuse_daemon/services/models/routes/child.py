"""The route to a child process, which keeps a heavy library and its memory out of the daemon.

The child listens on no port. Its standard input is a socket, over which it gets one more socket
for each call. There it reads the request as one line, and writes a chat-completions stream.
"""

import json
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import Process, UNIXSocketStream
from msgspec import Struct, field

from fuse_daemon.services.models.routes.base import Response
from fuse_daemon.services.models.routes.child_side import DONE
from fuse_daemon.services.models.wire.failures import Failure
from fuse_daemon.services.pacing import PacedStream

_MAX_CHILDREN = 4
_BROKEN = (OSError, anyio.BrokenResourceError)


class Launch(Struct, frozen=True):
    """How to start a child. Loops share one only if all of this is equal, so no key is shared."""

    module: str
    arguments: tuple[str, ...]
    environment: frozenset[tuple[str, str]]

    __repr__ = object.__repr__  # It holds secrets.


class _Child(Struct):
    process: Process
    control: socket.socket
    calls: int = 0

    async def stop(self) -> None:
        self.control.close()
        with suppress(ProcessLookupError):
            self.process.kill()
        with anyio.CancelScope(shield=True):
            await self.process.wait()


class Children:
    def __init__(self) -> None:
        # The one used longest ago comes first.
        self._running: dict[Launch, _Child] = {}
        self._starting = anyio.Lock()

    @asynccontextmanager
    async def borrow(self, launch: Launch) -> AsyncIterator[_Child]:
        async with self._starting:
            child = self._running.pop(launch, None)
            if child and child.process.returncode is not None:
                await child.stop()
                child = None
            child = self._running[launch] = child or await self._start(launch)
            child.calls += 1
        try:
            yield child
        finally:
            child.calls -= 1

    async def aclose(self) -> None:
        while self._running:
            await self._running.popitem()[1].stop()

    async def _start(self, launch: Launch) -> _Child:
        if len(self._running) == _MAX_CHILDREN:
            idle = next((key for key, child in self._running.items() if not child.calls), None)
            if idle is None:
                raise Failure(f"must wait, as {_MAX_CHILDREN} model processes are busy")
            await self._running.pop(idle).stop()
        control, theirs = socket.socketpair()
        control.setblocking(False)
        with theirs, anyio.CancelScope(shield=True):
            # Neither the workspace nor the client's PYTHONPATH may supply a module.
            process = await anyio.open_process(
                [sys.executable, "-P", "-m", launch.module, *launch.arguments],
                stdin=theirs.fileno(),
                # The libraries print prompts and keys. Their errors come back in the stream.
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=dict(launch.environment),
                start_new_session=True,
            )
        return _Child(process, control)


class ChildRoute(Struct):
    children: Children
    launch: Launch
    subject: str
    key_fix: str
    model_fix: str
    idle_seconds: float
    # Sent with each call, never in an argument, which every user of the machine could read.
    options: Mapping[str, str] = field(default_factory=dict)
    # For a child that cannot be interrupted while it computes.
    stop_on_cancel: bool = False
    is_own_child: bool = True

    __repr__ = object.__repr__  # It holds secrets.

    @asynccontextmanager
    async def send(self, body: bytes, headers: Mapping[str, str]) -> AsyncIterator[Response]:
        options = json.dumps({**self.options, "extra_headers": dict(headers)}).encode()
        async with self.children.borrow(self.launch) as child, _connect(child) as stream:
            pieces, ending = PacedStream(stream), b""

            async def read() -> bytes:
                nonlocal ending
                if ending == DONE:
                    return b""
                with suppress(StopAsyncIteration, *_BROKEN):
                    piece = await anext(pieces)
                    ending = (ending + piece)[-len(DONE) :]
                    return piece
                raise await _death(child)

            try:
                with suppress(*_BROKEN):
                    await stream.send(b'{"options":%s,"request":%s}\n' % (options, body))
                yield Response(200, {}, read)
            except anyio.get_cancelled_exc_class():
                if self.stop_on_cancel and child.calls == 1:
                    await child.stop()
                raise


@asynccontextmanager
async def _connect(child: _Child) -> AsyncIterator[UNIXSocketStream]:
    ours, theirs = socket.socketpair()
    with ours:
        # If this fails the call's socket just closes, which is reported as the child's end.
        with theirs, suppress(OSError):
            socket.send_fds(child.control, [b"."], [theirs.fileno()])
        async with await UNIXSocketStream.from_socket(ours) as stream:
            yield stream


async def _death(child: _Child) -> Failure:
    with anyio.move_on_after(1):
        await child.process.wait()
    status = child.process.returncode
    if status == -signal.SIGKILL:
        fix = "Free some memory, or choose a smaller model."
        return Failure("was killed, probably for lack of memory", fix=fix, attempts=2)
    fix = "Reinstall fuse, or choose another model with `fuse init`."
    return Failure(f"stopped unexpectedly (exit status {status})", fix=fix, attempts=2)
