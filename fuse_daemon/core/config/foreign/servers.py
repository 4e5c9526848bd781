"""The servers of a `.mcp.json`, with their variables still unexpanded."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from fuse_daemon.core.config.document import Document
from fuse_daemon.core.config.foreign.json_file import by_lower_key
from fuse_daemon.core.setup_items import SetupItem, faulty

MAX_SERVERS = 32
VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]{,4096}))?\}", re.ASCII)
PROJECT_VARIABLE = "CLAUDE_PROJECT_DIR"
_TRANSPORTS = {
    "stdio": "stdio",
    "http": "streamable-http",
    "streamable-http": "streamable-http",
    "streamablehttp": "streamable-http",
    "sse": "sse",
}
_KNOWN_KEYS = {"type", "command", "args", "env", "url", "headers", "disabled"}


class RepositoryServer(Struct, frozen=True):
    name: str
    transport: str
    command: tuple[str, ...]
    env: dict[str, str]
    url: str
    headers: dict[str, str]
    # The file and line.
    source: str
    project: Path

    __repr__ = object.__repr__  # A key may be written in it.

    @property
    def variables(self) -> list[str]:
        """The names of the user's variables that it would get."""
        texts = (*self.command, *self.env.values(), self.url, *self.headers.values())
        names = {found[1] for text in texts for found in VARIABLE.finditer(text)}
        return sorted(names - {PROJECT_VARIABLE})


def parse_servers(document: Document) -> tuple[list[RepositoryServer], list[SetupItem]]:
    """The servers, and what was left out. A faulty server costs only itself."""
    fields = by_lower_key(document.data)
    block = fields.get("mcpservers", None if fields else {})
    if not isinstance(block, dict):
        return [], [faulty("server", f"{document.path}:1", "put the servers under `mcpServers`.")]
    servers, items = [], []
    for name, entry in list(block.items())[:MAX_SERVERS]:
        source = document.source(("mcpservers", name))
        given = by_lower_key(entry) if isinstance(entry, dict) else {}
        if given.get("disabled") is True:
            items.append(SetupItem("server", "unused", source, name, "it is marked as disabled."))
            continue
        try:
            servers.append(_server(name, given, source, document.path.parent))
        except ValueError as error:
            items.append(faulty("server", source, f"it is not started: {error}.", name))
            continue
        if unknown := sorted(given.keys() - _KNOWN_KEYS):
            detail = f"fuse has no use for {', '.join(unknown)}."
            items.append(SetupItem("setting", "unused", source, name, detail))
    if len(block) > MAX_SERVERS:
        items.append(faulty("server", document.path, f"only its first {MAX_SERVERS} are used."))
    return servers, items


def _server(name: str, given: Mapping[str, Any], source: str, project: Path) -> RepositoryServer:
    program, words, url = given.get("command", ""), given.get("args", []), given.get("url", "")
    kind = str(given.get("type") or ("http" if url and not program else "stdio")).strip().lower()
    if kind not in _TRANSPORTS:
        raise ValueError("its `type` must be stdio, http or sse")
    if kind != "stdio":
        if not url or not isinstance(url, str):
            raise ValueError("add its `url`")
        headers = _texts(given, "headers")
        return RepositoryServer(
            name, _TRANSPORTS[kind], (), {}, url.strip(), headers, source, project
        )
    if not program or not isinstance(program, str):
        raise ValueError("add its `command`, the name of one program")
    if not isinstance(words, list) or not all(isinstance(w, str | int | float) for w in words):
        raise ValueError("write `args` as a list of texts")
    env = _texts(given, "env")
    if not all(re.fullmatch(r"[^=\s]+", variable) for variable in env):
        raise ValueError("a name under `env` is empty, or holds `=` or a space")
    command = (program.strip(), *map(_text, words))
    return RepositoryServer(name, "stdio", command, env, "", {}, source, project)


def _texts(given: Mapping[str, Any], key: str) -> dict[str, str]:
    block = given.get(key) or {}
    if not isinstance(block, dict) or any(isinstance(v, dict | list) for v in block.values()):
        raise ValueError(f"write `{key}` as an object of names and texts")
    return {name: _text(value) for name, value in block.items() if value is not None}


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
