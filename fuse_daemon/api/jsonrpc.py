"""JSON-RPC 2.0, one value per line, over any byte stream."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream

from fuse_daemon.core.errors import BadRequest, Forbidden, FuseError, NotFound, explain
from fuse_daemon.core.events import Json
from fuse_daemon.core.validation import ValidationError
from fuse_daemon.services.models.base import NoModelConfigured
from fuse_proto import local

# A method answers through `reply`, and may go on afterwards with notifications.
Reply = Callable[[Json], Awaitable[None]]
Method = Callable[[Json, Reply], Awaitable[None]]
_MAX_IN_FLIGHT = 1024
_GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError, BrokenPipeError)


class RpcError(FuseError):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Peer:
    def __init__(self, receive: ByteReceiveStream, send: ByteSendStream) -> None:
        self._receive, self._send = receive, send
        self._writing = anyio.Lock(fast_acquire=True)

    async def notify(self, method: str, *params: Json) -> None:
        await self._write(*({"method": method, "params": one} for one in params))

    async def serve(self, methods: Mapping[str, Method]) -> None:
        """Returns when the input has ended and each request in it has had its reply."""
        unanswered = anyio.Semaphore(_MAX_IN_FLIGHT, fast_acquire=True)
        async with anyio.create_task_group() as tasks:
            async for line in self._lines():
                await unanswered.acquire()
                tasks.start_soon(self._handle, line, methods, unanswered.release)
            if unanswered.value < _MAX_IN_FLIGHT:
                for _ in range(_MAX_IN_FLIGHT):
                    await unanswered.acquire()
            tasks.cancel_scope.cancel()

    async def _lines(self) -> AsyncIterator[bytes | None]:
        """Yields each line, or None in place of one that is too long."""
        pending, skipping = bytearray(), False
        with suppress(*_GONE):
            async for chunk in self._receive:
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    if not skipping and (line := bytes(pending + end)).strip():
                        yield line
                    pending, skipping = bytearray(), False
                if not skipping:
                    pending += rest
                if len(pending) > local.MAX_MESSAGE_BYTES:
                    pending, skipping = bytearray(), True
                    yield None
        if pending.strip():
            yield bytes(pending)

    async def _handle(
        self, line: bytes | None, methods: Mapping[str, Method], answered: Callable[[], None]
    ) -> None:
        request: Json = {"id": None}
        replied = False

        async def respond(body: Json) -> None:
            nonlocal replied
            if not replied:
                replied = True
                if "id" in request:
                    await self._write({"id": request["id"]} | body)
                answered()

        try:
            request = _parse(line)
            name, params = request.get("method"), request.get("params")
            if not isinstance(name, str):
                request.setdefault("id", None)
                raise RpcError(local.INVALID_REQUEST, "A request needs a `method`.")
            if name not in methods:
                raise RpcError(local.METHOD_NOT_FOUND, f"There is no method {name[:64]!r}.")
            if not isinstance(params, dict | None):
                raise BadRequest("`params` must be an object.")
            await methods[name](params or {}, lambda result: respond({"result": result}))
        except Exception as error:
            await respond({"error": _describe(error)})

    async def _write(self, *messages: Json) -> None:
        data = "".join(json.dumps({"jsonrpc": "2.0"} | message) + "\n" for message in messages)
        # The reader notices a peer that has gone, and ends the connection's tasks.
        with suppress(*_GONE):
            async with self._writing:
                await self._send.send(data.encode())


def _parse(line: bytes | None) -> Json:
    if line is None:
        raise RpcError(local.INVALID_REQUEST, "The line is over 16 MiB.")
    try:
        request: Any = json.loads(line)
    except (ValueError, RecursionError):
        raise RpcError(local.PARSE_ERROR, "The line is not JSON.") from None
    if not isinstance(request, dict):
        raise RpcError(local.INVALID_REQUEST, "Send one request object per line.")
    return request


def _describe(error: Exception) -> Json:
    if isinstance(error, ValidationError):
        return {"code": local.INVALID_PARAMS, "message": f"Bad params ({error})."}
    code = local.INTERNAL_ERROR
    if isinstance(error, RpcError):
        code = error.code
    elif isinstance(error, NoModelConfigured):
        code = local.NO_MODEL_CONFIGURED
    elif isinstance(error, BadRequest | NotFound | Forbidden):
        code = local.INVALID_PARAMS
    return {"code": code, "message": explain(error)}
