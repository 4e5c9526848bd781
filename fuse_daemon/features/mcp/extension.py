"""Adds MCP tools to a loop. It is the only way in, so no call skips their checks."""

import importlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import anyio
from msgspec.structs import replace

from fuse_daemon.core.events import Json
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.extension import LoopExtension, Operation
from fuse_daemon.engine.tool import Tool
from fuse_daemon.features.mcp.faults import key_warnings
from fuse_daemon.features.mcp.owner import Owner

if TYPE_CHECKING:
    from fuse_daemon.features.mcp.manager import ServerManager


class McpServers(LoopExtension):
    """Imports the SDK, which takes a second, only when the config names a server."""

    def __init__(self, context: LoopContext) -> None:
        self._context = context
        self._manager: ServerManager | None = None

    def tools(self) -> Sequence[Tool]:
        return self._manager.tools() if self._manager else ()

    def operations(self) -> Mapping[str, Operation]:
        return {"loop.mcp": self._describe}

    async def begin_request(self) -> None:
        context = self._context
        if not context.config.mcp_servers:
            return
        if self._manager is None:
            module = await anyio.to_thread.run_sync(
                importlib.import_module, "fuse_daemon.features.mcp.manager"
            )
            # Another task may have come first.
            if self._manager is None:
                self._manager = module.ServerManager(_owner(context), context.tasks, context.notice)
                for warning in () if context.principal.remote else key_warnings(context.config):
                    await context.notice(warning)
        await self._manager.connect()

    async def aclose(self) -> None:
        if self._manager:
            await self._manager.aclose()

    async def _describe(self, params: Json) -> Json:
        await self.begin_request()
        return {"servers": self._manager.describe() if self._manager else []}


def _owner(context: LoopContext) -> Owner:
    principal = context.principal
    if not principal.remote:
        principal = replace(principal, subject=context.config.tool_identity.local_subject)
    return Owner(
        principal,
        context.config,
        context.environment,
        context.workspace,
        context.user_home,
        context.fuse_home,
        context.secrets,
    )
