"""Copies bytes both ways between two connections."""

from contextlib import suppress

import anyio
from anyio.abc import ByteStream

BROKEN = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream)
# Larger buffers come fresh from the kernel each time, which costs more than it saves.
CHUNK = 64 << 10


async def relay(client: ByteStream, server: ByteStream) -> None:
    async def copy(source: ByteStream, sink: ByteStream) -> None:
        try:
            async for chunk in source:
                await sink.send(chunk)
            # TLS cannot close one direction alone.
            with suppress(NotImplementedError):
                await sink.send_eof()
        except BROKEN:
            tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(copy, client, server)
        tasks.start_soon(copy, server, client)
