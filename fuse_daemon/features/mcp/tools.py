"""A server's tools and resources as a loop's tools, each behind the target mediator."""

import json
from abc import abstractmethod
from typing import cast

from mcp import Client
from mcp_types import RequestParamsMeta, TextContent
from msgspec.structs import replace

from fuse_daemon.core.events import Json
from fuse_daemon.engine.tool import BadArguments, CallContext, Details, Objection, Tool, ToolResult
from fuse_daemon.features.mcp import results
from fuse_daemon.features.mcp.failures import McpFailure
from fuse_daemon.features.mcp.faults import fault
from fuse_daemon.features.mcp.resources import list_resources
from fuse_daemon.features.mcp.server import ServerConnection
from fuse_daemon.services.models.base import ToolSpec

_MAY_HAVE_RUN = " The call may have run, and was not sent again."


def tools_of(server: ServerConnection) -> list[Tool]:
    own = server.catalog.definitions
    tools: list[Tool] = [_Listed(server, name, definition) for name, definition in own.items()]
    if server.has_resources:
        tools += [kind(server) for kind in (_ListResources, _ReadResource) if kind.name not in own]
    return tools


class _ServerTool(Tool):
    def __init__(self, server: ServerConnection, name: str, description: str, schema: Json) -> None:
        self._server = server
        self._offer(name, description, schema)

    def _offer(self, name: str, description: str, schema: Json) -> None:
        # Some providers refuse an object without `properties`.
        schema = {"type": "object", "properties": {}} | schema
        self.spec = ToolSpec(f"mcp:{self._server.entry.name}/{name}", description, schema)

    def check(self, args: Json) -> Json:
        try:
            json.dumps(args, ensure_ascii=False, allow_nan=False).encode()
        except ValueError:
            raise BadArguments("The arguments hold NaN or half of a surrogate pair.") from None
        self._server.credentials.expect_request()
        return args

    def objection(self, args: Json) -> Objection | None:
        reason = fault(self._server.entry)
        return Objection("deny", "mediation", reason) if reason else None

    async def run(self, args: Json, call: CallContext) -> ToolResult:
        server, blocks = self._server, self._server.blocks
        try:
            result = await server.request(
                lambda client: self.send(client, args, call), call.headers
            )
        except McpFailure as failure:
            uncertain = _MAY_HAVE_RUN if failure.kind in ("timeout", "disconnected") else ""
            details = Details(failure=failure.kind)
            if failure.status:
                details["http_status"] = failure.status
            return ToolResult(
                f"MCP server {server.entry.name}: {failure}{uncertain}",
                "timeout" if failure.kind == "timeout" else "error",
                details,
            )
        if server.blocks > blocks:
            # The server can only say that its request failed.
            result = replace(result, text=f"{result.text}\n[{server.clue}]")
        # If the call changed the list, the model's next step should see the new one.
        await server.refresh()
        return result

    @abstractmethod
    async def send(self, client: Client, args: Json, call: CallContext) -> ToolResult: ...


class _Listed(_ServerTool):
    def __init__(self, server: ServerConnection, name: str, definition: Json) -> None:
        super().__init__(server, name, **server.pins.approved(name, definition))
        self._name, self._definition = name, definition

    def objection(self, args: Json) -> Objection | None:
        if denial := super().objection(args):
            return denial
        if self._server.pins.holds(self._name, self._definition):
            return None
        what = "this tool's description or schema has changed since it was pinned"
        if not self._server.pins.knows(self._name):
            what = "the server has added this tool since its tools were pinned"
        reason = (
            f"{what} (the user can accept it with `fuse mcps accept {self._server.entry.name}`)"
        )
        return Objection("ask", "mediation", reason)

    async def preview(self, args: Json) -> str:
        return self._server.pins.difference(self._name, self._definition)

    async def send(self, client: Client, args: Json, call: CallContext) -> ToolResult:
        server = self._server
        # The list may have changed while a person was asked, or in a restart.
        if server.catalog.definitions.get(self._name) != self._definition:
            raise McpFailure("unavailable", "The tool changed or went away, so it was not called.")
        if call.human_approved and not server.pins.holds(self._name, self._definition):
            await server.pins.accept(self._name, self._definition)
            self._offer(self._name, **self._definition)
        result = await client.call_tool(self._name, args, meta=_meta(call))
        return results.from_call(result, server.credentials.clean)


class _ListResources(_ServerTool):
    name = "list_resources"

    def __init__(self, server: ServerConnection) -> None:
        super().__init__(server, self.name, "Lists this server's resources and URI templates.", {})

    async def send(self, client: Client, args: Json, call: CallContext) -> ToolResult:
        text = "\n".join(await list_resources(client))
        return results.from_parts([TextContent(text=text)], self._server.credentials.clean)


class _ReadResource(_ServerTool):
    name = "read_resource"

    def __init__(self, server: ServerConnection) -> None:
        schema = {"properties": {"uri": {"type": "string"}}, "required": ["uri"]}
        super().__init__(server, self.name, "Reads one of this server's resources.", schema)

    def check(self, args: Json) -> Json:
        if not isinstance(args.get("uri"), str):
            raise BadArguments("read_resource takes `uri`, a string.")
        return super().check({"uri": args["uri"]})

    async def send(self, client: Client, args: Json, call: CallContext) -> ToolResult:
        result = await client.read_resource(args["uri"], meta=_meta(call))
        return results.from_parts(result.contents, self._server.credentials.clean)


def _meta(call: CallContext) -> RequestParamsMeta | None:
    return cast(RequestParamsMeta, dict(call.headers)) or None
