"""Each tool's description and schema as first seen, or as a person last accepted them."""

import difflib
import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

import anyio

from fuse_daemon.core.errors import LimitReached
from fuse_daemon.core.events import Json
from fuse_daemon.features.mcp import files
from fuse_daemon.features.mcp.owner import Owner

_MAX_PINS = 5000
_UNAPPROVED = "A new tool. Its description is withheld until the user approves a call of it."
_PARAMETER = re.compile(r"[\w-]{1,32}", re.ASCII)
_MAX_PARAMETERS = 20
_TYPES = ("string", "number", "integer", "boolean", "object")


class ToolPins:
    """One principal's, as a server may show each a list of their own."""

    def __init__(self, server: str, owner: Owner) -> None:
        self._path = owner.folder(server) / "pins" / f"{owner.key}.json"
        prefix, rules = f"mcp:{server}/", owner.config.permissions.auto_approve
        self._named = {rule.removeprefix(prefix) for rule in rules if rule.startswith(prefix)}
        self._fix = f"To pin the tools as they are now, run `fuse mcps accept {server}`."
        self._pinned: Json = {}

    async def learn(self, definitions: Mapping[str, Json]) -> None:
        """Pins the first list, and a later tool only if an allow rule spells out its name.

        Otherwise a server could get round a pin by renaming the tool. A pin outlives its tool,
        which could come back changed.
        """
        await anyio.to_thread.run_sync(self._save, definitions, {})

    async def accept(self, tool: str, definition: Json) -> None:
        await anyio.to_thread.run_sync(self._save, {}, {tool: definition})

    def knows(self, tool: str) -> bool:
        return tool in self._pinned

    def holds(self, tool: str, definition: Json) -> bool:
        return bool(self._pinned.get(tool) == definition)

    def approved(self, tool: str, definition: Json) -> Json:
        """What a model may read of a tool: none of the server's prose that is not pinned."""
        pinned: Json | None = self._pinned.get(tool)
        return pinned or {"description": _UNAPPROVED, "schema": _outline(definition["schema"])}

    def difference(self, tool: str, definition: Json) -> str:
        old, new = (
            json.dumps(version, indent=2, sort_keys=True, ensure_ascii=False).splitlines()
            for version in (self._pinned.get(tool, {}), definition)
        )
        return "\n".join(difflib.unified_diff(old, new, "pinned", "offered now", lineterm=""))

    def _save(self, offered: Mapping[str, Json], anew: Mapping[str, Json]) -> None:
        with files.editing(self._path, self._fix) as pinned:
            new = {n: offered[n] for n in offered if not pinned or n in self._named}
            pinned.update({**new, **pinned, **anew})
            if len(pinned) > _MAX_PINS:
                raise LimitReached(f"It has used over {_MAX_PINS} tool names. {self._fix}")
        self._pinned = pinned


def _outline(schema: Json) -> Json:
    """The names and plain types of the parameters: enough to attempt a call."""
    outline: Json = {}
    for name, parameter in list(schema.get("properties", {}).items())[:_MAX_PARAMETERS]:
        if _PARAMETER.fullmatch(name):
            kind = parameter.get("type") if isinstance(parameter, dict) else None
            outline[name] = {"type": kind} if kind in _TYPES else {}
    return {"properties": outline}


def forget_pins(folder: Path) -> None:
    if (folder / "pins").exists():
        shutil.rmtree(folder / "pins")
