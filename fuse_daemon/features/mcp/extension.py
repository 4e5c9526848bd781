"""Adds MCP tools to a loop. It is the only way in, so no call skips their checks."""

import importlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import anyio
from msgspec.structs import replace

from fuse_daemon.core.config.foreign.servers import RepositoryServer
from fuse_daemon.core.events import Json
from fuse_daemon.core.setup_items import SetupItem
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.extension import LoopExtension, Operation
from fuse_daemon.engine.tool import Tool
from fuse_daemon.engine.workspace_access import WorkspaceAccess
from fuse_daemon.features.mcp.faults import key_warnings
from fuse_daemon.features.mcp.owner import Owner
from fuse_daemon.features.mcp.repository import all_servers
from fuse_daemon.services.trust.watch import TrustWatch

if TYPE_CHECKING:
    from fuse_daemon.features.mcp.manager import ServerManager


class McpServers(LoopExtension):
    """Imports the SDK, which takes a second, only when there is a server."""

    def __init__(self, context: LoopContext, workspace: WorkspaceAccess, trust: TrustWatch) -> None:
        self._context, self._trust = context, trust
        self._owner = replace(
            _owner(context), open_server=workspace.open_server, is_unchanged=self._is_unchanged
        )
        self._started_with: list[RepositoryServer] = []
        self._opening = anyio.Lock(fast_acquire=True)
        self._manager: ServerManager | None = None

    def tools(self) -> Sequence[Tool]:
        return self._manager.tools() if self._manager else ()

    def operations(self) -> Mapping[str, Operation]:
        return {"loop.mcp": self._describe}

    async def inventory(self) -> list[SetupItem]:
        own = self._context.config.mcp_servers
        items = [SetupItem("server", "loaded", "your config", entry.name) for entry in own]
        return items + all_servers(self._owner, self._trusted())[1]

    async def begin_request(self) -> None:
        async with self._opening:
            if self._manager and self._started_with != self._trusted():
                await self._manager.aclose()
                self._manager = None
            if not self._manager and (self._context.config.mcp_servers or self._trusted()):
                await self._open()
        if self._manager:
            await self._manager.connect()

    async def _open(self) -> None:
        context = self._context
        module = await anyio.to_thread.run_sync(
            importlib.import_module, "fuse_daemon.features.mcp.manager"
        )
        self._started_with = self._trusted()
        servers, items = all_servers(self._owner, self._started_with)
        self._manager = module.ServerManager(servers, context.tasks, context.notice)
        for warning in () if context.principal.remote else key_warnings(context.config):
            await context.notice(warning)
        for item in items:
            await context.notice(str(item))

    def _is_unchanged(self, server: RepositoryServer) -> bool:
        return bool(self._trust.status and self._trust.status.is_unchanged(server))

    def _trusted(self) -> list[RepositoryServer]:
        return self._trust.status.servers if self._trust.status else []

    async def aclose(self) -> None:
        if self._manager:
            await self._manager.aclose()

    async def _describe(self, params: Json) -> Json:
        await self._trust.refresh()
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
        read_only=context.read_only,
    )
