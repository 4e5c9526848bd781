"""Stops a model from writing the redaction marker where a secret belongs.

A model that has read `key = '[redacted]'` would otherwise destroy the key when it writes the file
back, moves the line to another file, or passes it to a command.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from fuse_daemon.core.events import Json
from fuse_daemon.core.secrets import REDACTED, Secrets
from fuse_daemon.engine.tool import Objection, Tool, ToolResult

_MAX_LINES = 10_000
_LINE_NUMBER = re.compile(r"^ *\d+\t")
_MEANING = f"{REDACTED} is shown in place of a secret, and is not the real text"
_ADVICE = "Use edit_file on a part that leaves the value out, or cp, mv or sed, which keep it"
_REFUSAL = Objection(
    "deny",
    "mediation",
    f"{_MEANING}, so this call would put it in the secret's place. {_ADVICE}. If you mean the "
    "word itself, write [REDACTED], or let a command make it: printf '[%s]' redacted",
)


class MarkerGuard:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        # Hashes of the lines that really hold the marker, which may be written back.
        self._literal: set[int] = set()
        # Hashes of the lines that hid a secret. They are refused even if a sample file has them.
        self._masked: set[int] = set()

    def objection(self, tool: Tool, args: Json) -> Objection | None:
        writes = tool.traits.changes_workspace or tool.spec.name.startswith("mcp:")
        if not writes or not self._secrets.marker_in_use:
            return None
        if tool.traits.edits and "old_string" in args:
            # It applies only if the file really holds the markers that it replaces.
            old, new = (args[name].count(REDACTED) for name in ("old_string", "new_string"))
            if new <= old:
                return None
        if tool.traits.patch:
            # Its other lines apply only if the file really holds them.
            lines = args[tool.traits.patch].split("\n")
            added, removed = ([row[1:] for row in lines if row[:1] == sign] for sign in "+-")
            if "".join(added).count(REDACTED) <= "".join(removed).count(REDACTED):
                return None
            args = {"added": added}
        marked = set(map(hash, _marked_lines(args)))
        return None if marked <= self._literal and marked.isdisjoint(self._masked) else _REFUSAL

    def review(self, tool: Tool, args: Json, result: ToolResult) -> ToolResult:
        """Takes a result before it is redacted. Explains an edit that missed over a marker."""
        self._note_masked(result)
        if result.redacted:
            return result
        if tool.traits.edits:
            if result.is_error and self._secrets.marker_in_use and any(_marked_lines(args)):
                return replace(result, text=f"{result.text}\n[{_MEANING}. {_ADVICE}.]")
        elif (tool.traits.reads or tool.traits.runs) and len(self._literal) < _MAX_LINES:
            self._literal.update(map(hash, _marked_lines(result.text)))
        return result

    def _note_masked(self, result: ToolResult) -> None:
        shown = self._secrets.redact(result.text)
        if result.redacted or shown != result.text:
            literal = () if result.redacted else _marked_lines(result.text)
            masked = Counter(_marked_lines(shown)) - Counter(literal)
            self._masked.update(map(hash, masked))
        if len(self._masked) > _MAX_LINES:
            # With no line left that may be written back, there is nothing to tell apart.
            self._literal.clear()
            self._masked.clear()


def _marked_lines(data: Any) -> Iterator[str]:
    if isinstance(data, str) and REDACTED in data:
        for line in data.splitlines():
            if REDACTED in line:
                yield _LINE_NUMBER.sub("", line).strip()
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _marked_lines(item)
