"""Standard input and output as byte streams, whether they are pipes, terminals or files."""

import os
import select
from contextlib import suppress

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream


class StandardInput(ByteReceiveStream):
    async def receive(self, max_bytes: int = 65536) -> bytes:
        # A regular file cannot be waited for, and need not be.
        with suppress(PermissionError):
            await anyio.wait_readable(0)
        if data := os.read(0, max_bytes):
            return data
        raise anyio.EndOfStream

    async def aclose(self) -> None:
        pass


class StandardOutput(ByteSendStream):
    async def send(self, item: bytes) -> None:
        rest = memoryview(item)
        while rest:
            with suppress(PermissionError):
                await anyio.wait_writable(1)
            # This much never blocks, so a slow reader does not stall the loops.
            rest = rest[os.write(1, rest[: select.PIPE_BUF]) :]

    async def aclose(self) -> None:
        pass
