"""Writes the files that people have for other agents."""

import json

from tests.support.workspace import put


def hook(command, matcher="", **fields):
    return [{"matcher": matcher, "hooks": [{"type": "command", "command": command, **fields}]}]


def settings(folder, **keys):
    return put(folder / ".claude/settings.json", json.dumps(keys, indent=2))


def servers(folder, **entries):
    return put(folder / ".mcp.json", json.dumps({"mcpServers": entries}, indent=2))
