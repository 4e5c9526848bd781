"""Connects a loop's MCP servers. A server that fails loses only its own tools."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from fuse_daemon.core.events import Json
from fuse_daemon.engine.tool import Tool
from fuse_daemon.features.mcp.repository import OwnedServer
from fuse_daemon.features.mcp.server import ServerConnection
from fuse_daemon.features.mcp.tools import tools_of
from fuse_proto.text import one_line

# A server that was slow or dead once does not hold up each later request as long.
_LATER_WAIT = 1.0
_MAX_NOTICES = 20
_NAMED_TOOLS = 5


class ServerManager:
    def __init__(
        self,
        servers: Sequence[OwnedServer],
        tasks: TaskGroup,
        notice: Callable[[str], Awaitable[None]],
    ) -> None:
        entries = [entry for entry, _ in servers]
        self.servers = [ServerConnection(*server, tasks, self._changed) for server in servers]
        self._notice = notice
        self._tools: dict[str, list[Tool]] = {entry.name: [] for entry in entries}
        self._said: dict[str, set[str]] = {entry.name: set() for entry in entries}
        self._waited = False

    def tools(self) -> Sequence[Tool]:
        return [tool for tools in self._tools.values() for tool in tools]

    async def connect(self) -> None:
        """Brings every server's tools up to date at once. One that is slow joins when it can."""
        async with anyio.create_task_group() as tasks:
            for server in self.servers:
                tasks.start_soon(self._connect, server)
        self._waited = True

    def describe(self) -> list[Json]:
        return [
            {
                "name": server.entry.name,
                "transport": server.entry.transport,
                "status": server.status,
                "error": server.error,
                "tools": [tool.spec.name for tool in self._tools[server.entry.name]],
            }
            for server in self.servers
        ]

    async def aclose(self) -> None:
        async with anyio.create_task_group() as tasks:
            for server in self.servers:
                tasks.start_soon(server.aclose)

    async def _connect(self, server: ServerConnection) -> None:
        wait = server.entry.startup_wait
        if self._waited and server.status != "disconnected":
            wait = min(wait, _LATER_WAIT)
        with anyio.move_on_after(wait):
            if server.status == "connected":
                # Not every server says when its list changes.
                server.tools_changed()
                await server.refresh()
            await server.connect()
        if server.status == "misconfigured":
            await self._say(server, f"is misconfigured, so it has no tools. {server.error}")
        elif server.status == "connecting" and not self._waited:
            await self._say(
                server,
                f"has not answered in {wait:g} s. Its tools join when it does; to wait longer, "
                f"raise its `startup_wait`. {server.clue}",
            )

    async def _changed(self, server: ServerConnection) -> None:
        self._tools[server.entry.name] = tools_of(server)
        if server.status == "failed":
            await self._say(server, f"failed, so it has no tools. {server.error}")
        elif server.status == "disconnected":
            await self._say(server, f"is disconnected until it is next needed. {server.error}")
        elif server.clue:
            await self._say(server, f"works, with a warning. {server.clue}")
        if refused := [f"{name}: {why}" for name, why in server.catalog.refused.items()]:
            await self._say(server, f"has tools left out. {_first_few(refused)}.")
        offered = server.catalog.definitions
        if changed := [name for name in offered if not server.pins.holds(name, offered[name])]:
            name = server.entry.name
            await self._say(
                server,
                f"has new or changed tools: {_first_few(changed)}. The model reads their new text "
                f"once approved: see `fuse mcps tools {name}`, then `fuse mcps accept {name}`.",
            )

    async def _say(self, server: ServerConnection, text: str) -> None:
        said = self._said[server.entry.name]
        if text not in said and len(said) < _MAX_NOTICES:
            said.add(text)
            # A loop that cannot record any more is ending for that reason already.
            with suppress(Exception):
                await self._notice(one_line(f"MCP server {server.entry.name!r} {text}".rstrip()))


def _first_few(items: list[str]) -> str:
    return "; ".join(items[:_NAMED_TOOLS]) + ("; and more" if len(items) > _NAMED_TOOLS else "")
