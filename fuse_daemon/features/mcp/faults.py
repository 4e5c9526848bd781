"""What is wrong with a server's entry. A faulty server is never contacted, and the rest work."""

import re

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.config.sections.mcp import McpServer

_SOUND_KEY_BYTES = 32
_OWN_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "accept-encoding")


def fault(entry: McpServer) -> str:
    auth, local = entry.auth, entry.transport == "stdio"
    if not re.fullmatch(r"[^/:*?\[\]\\]{1,64}", entry.name) or not entry.name.isprintable():
        # With a `/` in it, one server's tool could take the name of another's.
        return "Give it a `name` of 1 to 64 characters, with none of / : * ? [ ] \\."
    if local and not any(entry.command):
        return "Add `command`, a list of the program and its arguments."
    if not local and not entry.url:
        return "Add the server's `url`."
    if local and auth.type != "none":
        return f"`auth.type: {auth.type}` needs an HTTP transport. Pass a stdio server its `env`."
    if local and entry.headers:
        return "`headers` needs an HTTP transport. Pass a stdio server its `env`."
    for header in map(str.lower, entry.headers):
        if not re.fullmatch(r"[a-z0-9!#$%&'*+.^_`|~-]+", header) or header in _OWN_HEADERS:
            return f"`{header[:64]}` cannot be set under `headers`. Remove it."
        if header == "authorization" and auth.type != "none":
            return "It has both `auth` and an Authorization header. Keep one."
    if auth.delegates and not entry.audience:
        return "Delegation needs an `audience`, so that its tokens work at no other server."
    if auth.delegates and not re.fullmatch(r"[!-~]+", entry.audience):
        return "Write its `audience` in ASCII, without spaces: it is sent in a header."
    if auth.type in ("bearer", "static") and not auth.client_secret:
        return f"`auth.type: {auth.type}` needs the token in `auth.client_secret`."
    if "type" not in auth.model_fields_set and (auth.client_secret or entry.audience):
        return "It has a secret or an audience, but no `auth.type`. Add one, or remove them."
    return ""


def key_warnings(config: Config) -> list[str]:
    key = config.tool_identity.signing_key
    audiences = {entry.audience for entry in config.mcp_servers if entry.auth.delegates} - {""}
    if not key or not audiences:
        return []
    warnings = []
    if len(audiences) > 1 or len({entry.tenant for entry in config.loop_server.auth}) > 1:
        warnings.append(
            "tool_identity.signing_key serves several tenants or audiences, and a server that "
            "holds it can mint tokens for all of them. Remove it to sign with RS256."
        )
    if len(key.get_secret_value().encode()) < _SOUND_KEY_BYTES:
        warnings.append(
            f"tool_identity.signing_key is under {_SOUND_KEY_BYTES} bytes, so it can be guessed "
            "from one token. Use a longer one, or remove it to sign with RS256."
        )
    return warnings


def mcp_warnings(config: Config) -> list[str]:
    """For the operator, when a server of loops starts."""
    faults = ((entry.name, fault(entry)) for entry in config.mcp_servers)
    found = [f"MCP server {name!r} is misconfigured. {text}" for name, text in faults if text]
    return found + key_warnings(config)
