"""JSON-RPC lines on stdio. Unlike the SDK's, it bounds a line and answers every malformed one."""

import asyncio
import json
from collections.abc import Callable

from acp import RequestError

from fuse_client.daemon.wire import Json

MAX_LINE_BYTES = 32 << 20


class StdioTransport:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        # Called with each result once it is sent.
        self.on_result: Callable[[Json], None] = lambda result: None

    async def send(self, message: Json) -> None:
        # Editors refuse half a surrogate pair, which a file name may hold.
        self._writer.write(json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n")
        if message.get("result"):
            self.on_result(message["result"])
        await self._writer.drain()

    async def receive(self) -> Json | None:
        while (line := await self._read_line()) != b"":
            request_id = None
            if line is None:
                error = RequestError(-32600, f"A message holds {MAX_LINE_BYTES >> 20} MiB at most.")
            elif not line.strip():
                continue
            else:
                try:
                    message = json.loads(line)
                except (ValueError, RecursionError):
                    error = RequestError.parse_error()
                else:
                    if isinstance(message, dict) and _is_message(message):
                        return message
                    error = RequestError.invalid_request()
                    if isinstance(message, dict) and type(message.get("id")) in (int, str):
                        request_id = message["id"]
            await self.send({"jsonrpc": "2.0", "id": request_id, "error": error.to_error_obj()})
        return None

    async def close(self) -> None:
        self._writer.close()

    async def _read_line(self) -> bytes | None:
        """Returns None in place of a line that is too long, and nothing at the end."""
        too_long = False
        while True:
            try:
                line = await self._reader.readuntil()
            except asyncio.IncompleteReadError as end:
                line = end.partial
            except asyncio.LimitOverrunError as overrun:
                await self._reader.readexactly(overrun.consumed)
                too_long = True
                continue
            return None if too_long else line


def _is_message(message: Json) -> bool:
    if message.get("jsonrpc") != "2.0" or type(message.get("id", 0)) not in (int, str, type(None)):
        return False
    if "method" in message:
        return isinstance(message["method"], str)
    return "id" in message and ("result" in message or isinstance(message.get("error"), dict))
