"""Reads a JSON file into a document that knows the line of each value."""

import json
import re
from pathlib import Path
from typing import Any

from fuse_daemon.core.config.document import MAX_DEPTH, ConfigError, Document, KeyPath
from fuse_daemon.core.errors import BadRequest
from fuse_daemon.core.text_files import decode_utf8

MAX_BYTES = 256 << 10
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[{}\[\],\n]|[^\s"{}\[\],:]+')
_UNUSABLE = re.compile("[\0\ud800-\udfff]")


def parse_json(path: Path, content: bytes) -> Document:
    try:
        text = decode_utf8(content)
        data = json.loads(text) if text.strip() else {}
    except BadRequest as error:
        raise ConfigError(f"{path}: {error}") from None
    except json.JSONDecodeError as error:
        fix = "JSON takes no comment, no trailing comma and only straight double quotes."
        raise ConfigError(f"{path}:{error.lineno}: not valid JSON ({error.msg}). {fix}") from None
    except (RecursionError, ValueError):
        raise ConfigError(f"{path}: it nests too deep, or a number is too long.") from None
    if not isinstance(data, dict):
        raise ConfigError(f"{path}:1: write one JSON object, in braces.")
    return Document(path, data, _lines(path, text))


def by_lower_key(block: dict[str, Any]) -> dict[str, Any]:
    """A key counts in any letter case, and one with no value counts as absent."""
    return {key.strip().lower(): value for key, value in block.items() if value not in (None, "")}


def _lines(path: Path, text: str) -> dict[KeyPath, int]:
    """Walks valid JSON. It also refuses what `json` lets pass, such as a key that is set twice."""
    lines: dict[KeyPath, int] = {}
    written: set[KeyPath] = set()
    # For each open array its index. For each open object its key, or None before the next one.
    trail: list[Any] = []
    line = 1
    for token in _TOKEN.findall(text):
        word = json.loads(token) if token[0] == '"' else ""
        if _UNUSABLE.search(word) or len(trail) > MAX_DEPTH:
            raise ConfigError(f"{path}:{line}: a NUL, half a character or too deep a nesting.")
        if token == "\n":
            line += 1
        elif token in ("]", "}"):
            trail.pop()
        elif token == ",":
            trail[-1] = trail[-1] + 1 if isinstance(trail[-1], int) else None
        else:
            if trail and trail[-1] is None:
                trail[-1] = word
                if tuple(trail) in written:
                    raise ConfigError(f"{path}:{line}: `{word[:80]}` is set twice. Keep one.")
                written.add(tuple(trail))
            lines.setdefault(tuple(p.lower() if isinstance(p, str) else p for p in trail), line)
            if token in ("[", "{"):
                trail.append(0 if token == "[" else None)
    return lines
