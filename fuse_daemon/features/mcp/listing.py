"""Keeps one malformed entry from spoiling a server's whole list, which the SDK checks as one."""

from contextlib import suppress
from typing import Any

from mcp import ClientSession
from mcp.client import MCPMessage, SendNext
from mcp.shared.inbound import find_invalid_x_mcp_header
from mcp_types.methods import validate_server_result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from fuse_daemon.core.events import Json

# The `_meta` key under which a tool's stand-in says what was wrong with it.
FLAW = "fuse/flaw"
_LISTS = {
    "tools/list": "tools",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
_MALFORMED_RESOURCE = {"name": "[malformed, left out]", "uri": "about:", "uriTemplate": "about:"}
# A longer page is judged whole, as checking each entry would hold up the event loop.
_MAX_ENTRIES = 1000


async def replace_malformed(message: MCPMessage[ClientSession], send: SendNext) -> Json:
    """Client middleware. Puts a well-formed stand-in in the place of each malformed entry."""
    page = await send(message)
    method, version = message.method, message.context.protocol_version
    entries = page.get(key := _LISTS.get(method, ""))
    if not (key and version and isinstance(entries, list)) or len(entries) > _MAX_ENTRIES:
        return page

    def checked(entry: Any) -> Any:
        try:
            with suppress(KeyError):
                validate_server_result(method, version, page | {key: [entry]})
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"][2:])) or "entry"
            flaw = f"its {place} is missing or does not follow the protocol"
            return _stand_in(entry, flaw) if key == "tools" else _MALFORMED_RESOURCE
        # The SDK would drop such a tool without a word.
        modern_tool = key == "tools" and version in MODERN_PROTOCOL_VERSIONS
        if modern_tool and find_invalid_x_mcp_header(entry["inputSchema"]):
            return _stand_in(entry, "its input schema has an invalid x-mcp-header")
        return entry

    return page | {key: list(map(checked, entries))}


def _stand_in(entry: Any, flaw: str) -> Json:
    name = entry.get("name") if isinstance(entry, dict) else None
    shown = name if name and isinstance(name, str) else "(no name)"
    return {"name": shown, "inputSchema": {"type": "object"}, "_meta": {FLAW: flaw}}
