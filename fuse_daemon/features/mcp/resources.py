"""Lists a server's resources and URI templates."""

from contextlib import suppress

from mcp import Client
from mcp.shared.exceptions import MCPError
from mcp_types import METHOD_NOT_FOUND

_MAX_PAGES = 20


async def list_resources(client: Client, pages: int = _MAX_PAGES) -> list[str]:
    """A line for each resource and URI template."""
    rows: list[tuple[str | None, ...]] = []
    for fetch in (_resources, _templates):
        cursor = None
        for _ in range(pages):
            try:
                found, cursor = await fetch(client, cursor)
            except MCPError as error:
                # A server may have one kind only.
                if error.code != METHOD_NOT_FOUND:
                    raise
                found, cursor = [], None
            rows += found
            if not cursor:
                break
        else:
            rows.append(("[more are left out]",))
    return ["  ".join(filter(None, row)) for row in rows]


async def has_resources(client: Client) -> bool:
    """Whether the server lists a resource. Many declare the capability and have none."""
    with suppress(MCPError, ValueError):
        return bool(client.server_capabilities.resources and await list_resources(client, 1))
    return False


_Page = tuple[list[tuple[str | None, ...]], str | None]


async def _resources(client: Client, cursor: str | None) -> _Page:
    page = await client.list_resources(cursor=cursor)
    return [(item.uri, item.name, item.description) for item in page.resources], page.next_cursor


async def _templates(client: Client, cursor: str | None) -> _Page:
    page = await client.list_resource_templates(cursor=cursor)
    items = page.resource_templates
    return [(item.uri_template, item.name, item.description) for item in items], page.next_cursor
