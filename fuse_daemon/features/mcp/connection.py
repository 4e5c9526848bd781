"""Opens an SDK client over a server's transport, in the protocol version that the server has."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import httpx2
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types import Implementation, ToolListChangedNotification
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from fuse_daemon.core.config.sections.mcp import McpServer
from fuse_daemon.core.errors import first_leaf
from fuse_daemon.features.mcp.credentials import Credentials
from fuse_daemon.features.mcp.http import open_http
from fuse_daemon.features.mcp.link import ServerLink
from fuse_daemon.features.mcp.listing import replace_malformed
from fuse_daemon.features.mcp.owner import Owner
from fuse_daemon.features.mcp.stdio import open_stdio
from fuse_proto import __version__

# The SDK logs what servers send, which may echo a token. One of its loggers is named `client`.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())
    logging.getLogger(_name).propagate = False


@asynccontextmanager
async def open_client(
    entry: McpServer,
    owner: Owner,
    credentials: Credentials,
    auth: httpx2.Auth | None,
    link: ServerLink,
    tools_changed: Callable[[], None],
) -> AsyncIterator[Client]:
    async def on_message(message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            tools_changed()

    def client(mode: str) -> Client:
        return Client(
            open_stdio(entry, owner, link)
            if entry.transport == "stdio"
            else open_http(entry, owner, credentials, auth, link),
            mode=mode,
            client_info=Implementation(name="fuse", version=__version__),
            message_handler=on_message,
            middleware=[replace_malformed],
            cache=None,
            # That would run the server's regular expressions on the daemon's event loop.
            validate_tool_results=False,
        )

    async with AsyncExitStack() as stack:
        # The newer protocol's first message makes some older stdio servers crash or fall silent.
        first = "auto" if entry.transport == "streamable-http" else "legacy"
        try:
            opened = await stack.enter_async_context(client(first))
        except Exception as error:
            cause = first_leaf(error)
            refused = isinstance(cause, MCPError) and not isinstance(cause, ConnectionClosedError)
            if not refused or entry.transport != "stdio":
                raise
            opened = await stack.enter_async_context(client("auto"))
        yield opened


async def listen(client: Client, tools_changed: Callable[[], None]) -> None:
    """The newer protocol tells of changes only on request."""
    tools = client.server_capabilities.tools
    if client.protocol_version in MODERN_PROTOCOL_VERSIONS and tools and tools.list_changed:
        # Without it the list is still read again for each of the user's requests.
        with suppress(Exception):
            async with client.listen(tools_list_changed=True) as changes:
                async for _ in changes:
                    tools_changed()
