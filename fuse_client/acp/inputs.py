"""What the editor sends, as the daemon takes it: a prompt, and an MCP server."""

import os
from typing import Any
from urllib.parse import unquote, urlsplit

from acp import RequestError, schema

from fuse_client.acp.content import fenced
from fuse_client.acp.daemon import INVALID_PARAMS
from fuse_client.daemon.wire import Json


def message_from(blocks: list[Any]) -> Json:
    """The parameters of `loop.send`. The daemon reads a linked file, through the gate."""
    words: list[str] = []
    embedded: list[str] = []
    attachments: list[Json] = []
    for block in blocks:
        match block.resource if block.type == "resource" else block:
            case schema.TextContentBlock(text=text):
                words.append(text)
            case schema.ImageContentBlock(data=data):
                attachments.append({"data": data})
            case schema.BlobResourceContents(blob=data, mime_type=str(kind)) if "image/" in kind:
                attachments.append({"data": data})
            case schema.TextResourceContents(uri=uri, text=text):
                words.append(_path(uri) or uri)
                embedded.append(f"From {unquote(uri)}:\n{fenced(text)}")
            case schema.ResourceContentBlock(uri=uri) | schema.BlobResourceContents(uri=uri):
                words.append(_path(uri) or uri)
                if path := _path(uri):
                    # The daemon lists a path that ends in a slash.
                    attachments.append({"file": path.rstrip("/") + "/" * os.path.isdir(path)})
            case _:
                raise RequestError(INVALID_PARAMS, f"fuse cannot take {block.type} in a prompt.")
    text = "\n\n".join([" ".join(words), *embedded])
    if attachments and not text.strip():
        text = "See the image."
    return {"input": text, "attachments": attachments}


def _path(uri: str) -> str:
    return unquote(urlsplit(uri).path) if uri.startswith("file:///") else ""


def server_entry(server: Any) -> Json:
    """As an entry of `mcp_servers` in the config."""
    if isinstance(server, schema.McpServerStdio):
        variables = {each.name: each.value for each in server.env}
        return {"name": server.name, "command": [server.command, *server.args], "env": variables}
    if server.type not in ("http", "sse"):
        raise RequestError(INVALID_PARAMS, f"fuse has no MCP transport {server.type!r}.")
    return {
        "name": server.name,
        "transport": "sse" if server.type == "sse" else "streamable-http",
        "url": server.url,
        "headers": {each.name: each.value for each in server.headers},
    }
