"""A server's tool list, page by page, without the tools that a model could not be given."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import anyio
from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from mcp import Client
from mcp_types import Tool
from msgspec import Struct, field

from fuse_daemon.core.errors import LimitReached
from fuse_daemon.core.events import Json
from fuse_daemon.features.mcp.encoding import INVALID
from fuse_daemon.features.mcp.listing import FLAW

MAX_TOOLS = 500
_MAX_DEFINITION = 64 << 10
_MAX_TOTAL = 2 << 20


class ToolCatalog(Struct, frozen=True):
    # Each tool's `description` and `schema`. Its hints, such as `readOnlyHint`, are not kept.
    definitions: dict[str, Json] = field(default_factory=dict)
    # Why each of the others was left out.
    refused: dict[str, str] = field(default_factory=dict)


async def read_catalog(
    client: Client, clean: Callable[[Any], Any], known: ToolCatalog
) -> ToolCatalog:
    tools: list[Tool] = []
    cursor, size = None, 0
    for _ in range(MAX_TOOLS):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        size += len(page.model_dump_json())
        if len(tools) > MAX_TOOLS or size > _MAX_TOTAL:
            break
        if not (cursor := page.next_cursor):
            return await anyio.to_thread.run_sync(_sift, tools, clean, known)
    raise LimitReached(f"Its tool list goes past {MAX_TOOLS} tools or {_MAX_TOTAL >> 20} MiB.")


def _sift(tools: Sequence[Tool], clean: Callable[[Any], Any], known: ToolCatalog) -> ToolCatalog:
    catalog = ToolCatalog()
    uses = Counter(tool.name for tool in tools if not _malformed(tool))
    for tool in tools:
        name = clean(tool.name)
        definition = clean({"description": tool.description or "", "schema": tool.input_schema})
        if flaw := _malformed(tool):
            catalog.refused[name[:128]] = clean(flaw)[:200]
        elif uses[tool.name] > 1:
            catalog.refused[name[:128]] = "several tools have that name"
        elif known.definitions.get(name) != definition and (flaw := _flaw(name, definition)):
            catalog.refused[name[:128]] = flaw
        else:
            catalog.definitions[name] = definition
    return catalog


def _malformed(tool: Tool) -> str:
    if INVALID in tool.model_dump_json(include={"description", "input_schema"}):
        return "its text is not valid Unicode (half of a surrogate pair, or not UTF-8)"
    return str((tool.meta or {}).get(FLAW, ""))


def _flaw(name: str, definition: Json) -> str:
    if not re.fullmatch(r"[\w./: -]{1,128}", name, re.ASCII):
        return "its name is not 1 to 128 plain characters"
    schema = definition["schema"]
    try:
        if len(json.dumps(definition, allow_nan=False)) > _MAX_DEFINITION:
            return f"its description and schema are over {_MAX_DEFINITION >> 10} KiB"
        # No formats: a pattern is in JavaScript's dialect, and fuse never runs it.
        validator_for(schema, Draft202012Validator).check_schema(schema, format_checker=None)
    except SchemaError as error:
        return f"its input schema is invalid at {error.json_path[:100]}"
    except (RecursionError, TypeError, ValueError, AttributeError):
        return "its input schema is invalid"
    return ""
