"""The socket on which the sandbox's stand-in for git reaches the daemon.

A request is its length in four bytes, and then words with NUL between them. So is the answer,
without the length. Any command can send any request. If it hangs up, the work is cancelled.
"""

import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from pathlib import Path

import anyio
from anyio.abc import SocketListener, SocketStream, TaskStatus
from anyio.streams.buffered import BufferedByteReceiveStream

from fuse_sandbox.git.folder import Folder
from fuse_sandbox.tasks import alongside

Handler = Callable[[list[str]], Awaitable[list[str]]]

_MAX_REQUEST_BYTES = 128 << 10
_MAX_CONNECTIONS = 16
_REQUEST_SECONDS = 10


async def serve(
    folder: Path, handle: Handler, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED
) -> None:
    """Until it is cancelled. `handle` must catch its own errors."""
    slots = anyio.Semaphore(_MAX_CONNECTIONS)

    async def answer(stream: SocketStream) -> None:
        try:
            with suppress(anyio.BrokenResourceError, OSError):
                async with stream:
                    if request := await _receive(stream):
                        await _respond(stream, handle, os.fsdecode(request).split("\0"))
        finally:
            slots.release()

    with closing(Folder(folder)) as opened, socket.socket(socket.AF_UNIX) as bound:
        # A socket's path must be short.
        bound.bind(f"/proc/self/fd/{opened.fd}/socket")
        bound.listen()
        listener = await SocketListener.from_socket(bound)
        async with listener, anyio.create_task_group() as tasks:
            task_status.started()
            while True:
                await slots.acquire()
                tasks.start_soon(answer, await listener.accept())


async def _respond(stream: SocketStream, handle: Handler, request: list[str]) -> None:
    async def cancel_at_hang_up() -> None:
        with suppress(anyio.EndOfStream, anyio.BrokenResourceError):
            await stream.receive()
        scope.cancel()

    with anyio.CancelScope() as scope:
        async with alongside(cancel_at_hang_up):
            if words := await handle(request):
                await stream.send(os.fsencode("\0".join(words)))


async def _receive(stream: SocketStream) -> bytes:
    buffered = BufferedByteReceiveStream(stream)
    with anyio.move_on_after(_REQUEST_SECONDS), suppress(anyio.IncompleteRead):
        if (size := int.from_bytes(await buffered.receive_exactly(4))) <= _MAX_REQUEST_BYTES:
            return await buffered.receive_exactly(size)
    return b""
