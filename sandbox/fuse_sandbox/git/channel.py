"""The socket on which the sandbox's stand-in for git reaches the daemon.

A request and its answer are words with NUL between them. Any command can send any request.
"""

import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from pathlib import Path

import anyio
from anyio.abc import SocketListener, SocketStream, TaskStatus

from fuse_sandbox.git.folder import Folder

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
                        words = await handle(os.fsdecode(request).split("\0"))
                        if words:
                            with anyio.move_on_after(_REQUEST_SECONDS):
                                await stream.send(os.fsencode("\0".join(words)))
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


async def _receive(stream: SocketStream) -> bytes:
    request = b""
    with anyio.move_on_after(_REQUEST_SECONDS):
        async for chunk in stream:
            if len(request := request + chunk) > _MAX_REQUEST_BYTES:
                return b""
        return request
    return b""
