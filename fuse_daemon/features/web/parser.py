"""Parses web pages in a sandboxed child that has no secret, network or workspace."""

import json
import sys
from contextlib import suppress

import anyio
from anyio.abc import Process, TaskGroup, TaskStatus
from anyio.streams.buffered import BufferedByteReceiveStream
from pydantic import BaseModel, ValidationError

from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.events import Json
from fuse_daemon.features.web.download import WebError
from fuse_sandbox.diagnosis import diagnose, is_start_failure
from fuse_sandbox.interpreter import library_mounts
from fuse_sandbox.process import open_process
from fuse_sandbox.spec import SandboxError, SandboxLevel, Spec

SECONDS = 20
_WORKER = (sys.executable, "-I", "-m", "fuse_daemon.features.web.parser_worker")
_BROKEN = (anyio.BrokenResourceError, anyio.IncompleteRead, anyio.DelimiterNotFound, OSError)


class Parsed(BaseModel, frozen=True):
    error: str = ""
    allowed: bool = False
    title: str = ""
    text: str = ""
    truncated: bool = False


class PageParser:
    """The child starts at first use, takes one page at a time, and is replaced after a failure."""

    def __init__(self, tasks: TaskGroup, sandboxed: bool, level: SandboxLevel = "full") -> None:
        self._tasks = tasks
        self._sandboxed, self._level = sandboxed, level
        self._turn = anyio.Lock()
        self._child: tuple[Process, anyio.CancelScope, anyio.Event] | None = None

    async def page(self, url: str, body: bytes, content_type: str, limit: int) -> Parsed:
        return await self._ask({"url": url, "content_type": content_type, "limit": limit}, body)

    async def robots_allow(self, url: str, rules: bytes, agent: str) -> bool:
        return (await self._ask({"url": url, "agent": agent}, rules)).allowed

    async def stop(self) -> None:
        if self._child:
            (_, scope, gone), self._child = self._child, None
            scope.cancel()
            with anyio.CancelScope(shield=True):
                await gone.wait()

    async def _ask(self, request: Json, body: bytes) -> Parsed:
        async with self._turn:
            try:
                with anyio.fail_after(SECONDS):
                    parsed = await self._exchange(request, body)
            except BaseException as error:
                # The child may be halfway through this page, and must not answer for the next.
                await self.stop()
                if not isinstance(error, TimeoutError):
                    raise
                parsed = Parsed(error=f"parsing it took over {SECONDS} s")
        if parsed.error:
            raise WebError(f"Cannot read {request['url']}: {parsed.error}.")
        return parsed

    async def _exchange(self, request: Json, body: bytes) -> Parsed:
        if not self._child:
            try:
                self._child = await self._tasks.start(self._keep_child)
            except SandboxError as error:
                raise FuseError(str(error)) from None
        assert self._child
        process = self._child[0]
        assert process.stdin
        assert process.stdout
        assert process.stderr
        # JSON spends up to six bytes on one byte of text.
        longest = 6 * request.get("limit", 0) + 4096
        try:
            await process.stdin.send(json.dumps(request | {"size": len(body)}).encode() + b"\n")
            await process.stdin.send(body)
            line = await BufferedByteReceiveStream(process.stdout).receive_until(b"\n", longest)
            return Parsed.model_validate_json(line)
        except (*_BROKEN, ValidationError):
            cause = "it crashed, or ran out of memory"
            with suppress(anyio.EndOfStream), anyio.move_on_after(1):
                cause = (await process.stderr.receive(4096)).decode(errors="replace").strip()
            if is_start_failure(cause):
                raise FuseError(str(diagnose(cause))) from None
            raise WebError(f"The page parser stopped on {request['url']}: {cause}") from None

    async def _keep_child(
        self, task_status: TaskStatus[tuple[Process, anyio.CancelScope, anyio.Event]]
    ) -> None:
        spec = Spec(mounts=library_mounts(), enabled=self._sandboxed, level=self._level)
        gone = anyio.Event()
        try:
            with anyio.CancelScope() as scope:
                async with open_process(spec, _WORKER) as process:
                    task_status.started((process, scope, gone))
                    await anyio.sleep_forever()
        finally:
            gone.set()
