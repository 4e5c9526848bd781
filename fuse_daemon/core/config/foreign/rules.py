"""A settings file's `permissions`. Only `deny` and `ask` count, so the file can only tighten."""

import glob
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from fuse_daemon.core.config.document import Document, KeyPath
from fuse_daemon.core.config.fields import Restriction
from fuse_daemon.core.config.foreign.json_file import by_lower_key
from fuse_daemon.core.setup_items import SetupItem, faulty
from fuse_daemon.core.validation import ValidationError
from fuse_daemon.core.validation.convert import convert
from fuse_policy.restrictions import restriction_warning

MAX_RULES = 200
# These two of fuse's lists hold in every mode that they can.
_LISTS = {"deny": "disabled", "ask": "always_prompt"}
_RELATIVE_PATH = re.compile(r"(Read|Edit|Write|MultiEdit)\((?!//|~)(?:\.?/)?(.+)\)", re.IGNORECASE)
_OTHER_TOOL = re.compile(r"\s*(PowerShell|TodoWrite|NotebookRead|KillShell|LSP)\s*(\(|$)")
_SERVER_RULE = re.compile(r"\s*mcp[_:]", re.IGNORECASE)


def parse_rules(
    document: Document, block: Any, top: Path | None
) -> tuple[Document, list[SetupItem]]:
    """The rules as a layer of fuse's config. Their paths also count from `top`, if it is given."""
    lists: dict[str, list[str]] = {}
    lines: dict[KeyPath, int] = {}
    items: list[SetupItem] = []
    if not isinstance(block, dict):
        source = document.source(("permissions",))
        items, block = [faulty("rules", source, "write `permissions` as an object.")], {}
    for name, written in by_lower_key(block).items():
        source, title = document.source(("permissions", name)), f"permissions.{name}"
        if not written:
            continue
        if name not in _LISTS:
            items.append(SetupItem("rules", "unused", source, title, "this file can only tighten."))
            continue
        rules = written if isinstance(written, list) else [written]
        if len(rules) > MAX_RULES:
            items.append(faulty("rules", source, f"only its first {MAX_RULES} count.", title))
        kept, count = lists.setdefault(_LISTS[name], []), 0
        for index, rule in enumerate(rules[:MAX_RULES]):
            key = ("permissions", name, index)
            if _OTHER_TOOL.match(str(rule)):
                where, detail = document.source(key), "fuse has no such tool."
                items.append(SetupItem("rules", "unused", where, f"`{rule}`"[:200], detail))
                continue
            if doubt := _doubt(rule, document.source(key)):
                items.append(doubt)
                if doubt.name:
                    continue
            count += 1
            for spelling in _spellings(rule, top):
                lines["permissions", _LISTS[name], len(kept)] = document.lines.get(key, 1)
                kept.append(spelling)
        items.append(SetupItem("rules", "loaded", source, title, f"{count} of {len(rules)}"))
    return Document(document.path, {"permissions": lists}, lines), items


def _doubt(rule: Any, source: str) -> SetupItem | None:
    """An item with a name stands for a rule that is dropped."""
    try:
        convert(Restriction, rule)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ").rstrip(".")
        return faulty("rules", source, f"the rule does not count: {reason}.", f"`{rule}`"[:200])
    # A server may be in `.mcp.json`, or not set up here at all.
    doubt = None if _SERVER_RULE.match(rule) else restriction_warning(rule, ())
    return faulty("rules", source, f"the rule `{rule}` {doubt}") if doubt else None


def _spellings(rule: str, top: Path | None) -> list[str]:
    if top and (found := _RELATIVE_PATH.fullmatch(rule.strip())):
        anchored = f"{found[1]}(/{glob.escape(str(top))}/{found[2]})"
        with suppress(ValidationError):
            return [rule, convert(Restriction, anchored)]
    return [rule]
