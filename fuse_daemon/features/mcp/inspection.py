"""What `fuse mcps` does with live connections. It calls no tool."""

from collections.abc import Sequence

import anyio
from mcp.client.oauth import OAuthError

from fuse_daemon.core.config.sections.mcp import McpAuth, McpServer
from fuse_daemon.core.errors import BadRequest, Unavailable
from fuse_daemon.features.mcp.failures import classify
from fuse_daemon.features.mcp.faults import fault
from fuse_daemon.features.mcp.link import RequestState
from fuse_daemon.features.mcp.oauth import Login
from fuse_daemon.features.mcp.owner import Owner
from fuse_daemon.features.mcp.repository import OwnedServer
from fuse_daemon.features.mcp.server import START_SECONDS, ServerConnection
from fuse_proto.text import one_line

_WAIT = 20


async def inspect(entries: Sequence[OwnedServer]) -> list[ServerConnection]:
    """The servers, closed again, with the status and tools that they had."""

    async def visit(server: ServerConnection) -> None:
        # One that may reach a host may be downloading itself, and would start over each time.
        usual = START_SECONDS if server.entry.sandbox.network.allow else _WAIT
        wait = max(usual, server.entry.startup_wait)
        with anyio.move_on_after(wait):
            await server.connect()
        await server.aclose()
        if server.status == "connecting":
            server.status = "failed"
            server.error = f"It did not answer in {wait:g} s. {server.clue}".rstrip()

    async with anyio.create_task_group() as tasks:
        servers = [ServerConnection(entry, owner, tasks, _ignore) for entry, owner in entries]
        for server in servers:
            tasks.start_soon(visit, server)
    return servers


async def log_in(entry: McpServer, owner: Owner) -> ServerConnection:
    if owner.defined and entry.url:
        # A `.mcp.json` has no way to say that its server wants a login.
        entry = entry.model_copy(update={"auth": McpAuth(type="oauth2")})
    if entry.auth.type != "oauth2":
        raise BadRequest(f"{one_line(entry.name)} needs no login: its `auth.type` is not oauth2.")
    if reason := fault(entry):
        raise BadRequest(reason)
    login = Login(entry, owner, interactive=True)
    # A refusal names the scopes and the authorization server, so the server is asked first.
    server = await _visit(entry, owner, login)
    if not login.prompted and server.status == "connected":
        try:
            await login.auth.authorize()
        except OAuthError as error:
            words = server.credentials.clean(classify(error, entry, RequestState()).text)
            raise Unavailable(one_line(f"The login failed. {words}")) from None
        server = await _visit(entry, owner, login)
    if server.status != "connected":
        raise Unavailable(f"The login failed. {server.error}")
    return server


async def _visit(entry: McpServer, owner: Owner, login: Login) -> ServerConnection:
    async with anyio.create_task_group() as tasks:
        server = ServerConnection(entry, owner, tasks, _ignore, login)
        await server.connect()
        await server.aclose()
    return server


async def _ignore(server: ServerConnection) -> None:
    pass
