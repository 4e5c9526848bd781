"""Serves a loop's tools to another program, over MCP on stdio."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import Any, cast

import anyio
import mcp_types as types
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from fuse_daemon.api.stdio import StandardInput, StandardOutput
from fuse_daemon.core.errors import LimitReached, explain
from fuse_daemon.core.events import ROOT
from fuse_daemon.engine.hosting.hosted import HostedLoop
from fuse_daemon.engine.tool import Tool, ToolResult
from fuse_daemon.features.mcp.link import MAX_MESSAGE
from fuse_policy.restrictions import match_restriction
from fuse_proto import __version__

_MAX_WAITING = 100
_LAST_ANSWERS_SECONDS = 30


async def serve_tools(hosted: HostedLoop) -> None:
    """Returns when stdin ends."""
    service = _Service(hosted)
    server = Server(
        "fuse", version=__version__, on_list_tools=service.list, on_call_tool=service.call
    )
    stdio = _Stdio()
    async with stdio_server(cast(Any, stdio.lines()), cast(Any, stdio)) as (received, sent):
        await server.run(received, sent, server.create_initialization_options())


class _Service:
    def __init__(self, hosted: HostedLoop) -> None:
        self._hosted = hosted
        # A loop does one thing at a time, as a later call may depend on an earlier one's effect.
        self._turn = anyio.Lock()

    async def list(self, context: object, params: object) -> types.ListToolsResult:
        parts = self._hosted.parts
        tools: Mapping[str, Tool] = parts.agent.tools()
        specs = [
            tool.spec
            for name, tool in tools.items()
            if tool.offered_to(ROOT) and not match_restriction(parts.gate.settings.disabled, name)
        ]
        return types.ListToolsResult(
            tools=[
                types.Tool(name=s.name, description=s.description, input_schema=s.parameters)
                for s in specs
            ]
        )

    async def call(
        self, context: object, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        requests = self._hosted.requests
        try:
            if self._turn.statistics().tasks_waiting >= _MAX_WAITING:
                raise LimitReached(f"{_MAX_WAITING} calls are waiting. Let them finish.")
            async with self._turn, requests.open():
                result = await requests.call_tool(params.name, params.arguments or {})
        except Exception as error:
            result = ToolResult(explain(error), "error")
        # Events are redacted as they are stored. This text goes round the store.
        text = self._hosted.builder.secrets.redact(result.text)
        content: list[types.ContentBlock] = [
            types.TextContent(text=text.encode(errors="replace").decode())
        ]
        for image in result.images:
            kind, _, data = image.removeprefix("data:").partition(";base64,")
            content.append(types.ImageContent(data=data, mime_type=kind))
        return types.CallToolResult(content=content, is_error=result.is_error)


class _Stdio:
    """Stands in for the SDK's files, which block a thread and take a line of any length."""

    def __init__(self) -> None:
        self._unanswered: set[int | str] = set()

    async def lines(self) -> AsyncIterator[str]:
        stdin = BufferedByteReceiveStream(StandardInput())
        ended = False
        while not ended:
            try:
                data = await stdin.receive_until(b"\n", MAX_MESSAGE)
            except anyio.IncompleteRead:
                data, ended = stdin.buffer, True
            except anyio.DelimiterNotFound:
                raise LimitReached(f"A message on stdin is over {MAX_MESSAGE >> 20} MiB.") from None
            if line := data.decode("utf-8-sig", "replace").strip():
                self._track(line)
                yield line
        # A script that pipes its requests in still gets their answers.
        with anyio.move_on_after(_LAST_ANSWERS_SECONDS):
            while self._unanswered:
                await anyio.sleep(0.02)

    async def write(self, text: str) -> None:
        await StandardOutput().send(text.encode())
        self._track(text)

    async def flush(self) -> None:
        pass

    def _track(self, line: str) -> None:
        with suppress(ValueError, RecursionError):
            match json.loads(line):
                case {
                    "method": "notifications/cancelled",
                    "params": {"requestId": int() | str() as key},
                }:
                    self._unanswered.discard(key)
                case {"method": str(), "id": int() | str() as key}:
                    self._unanswered.add(key)
                case {"id": int() | str() as key}:
                    self._unanswered.discard(key)
