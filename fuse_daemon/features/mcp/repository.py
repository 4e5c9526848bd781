"""Turns the trusted servers of a `.mcp.json` into entries like those of the user's config."""

import shlex
from collections.abc import Sequence

from msgspec.structs import replace

from fuse_daemon.core.config.credentials import config_secrets
from fuse_daemon.core.config.foreign.servers import PROJECT_VARIABLE, VARIABLE, RepositoryServer
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.config.sections.mcp import McpServer
from fuse_daemon.core.setup_items import SetupItem, faulty
from fuse_daemon.core.validation import ValidationError
from fuse_daemon.engine.workspace_access import Program
from fuse_daemon.features.mcp.owner import Owner

# An entry, with whom it works for.
OwnedServer = tuple[McpServer, Owner]
# Its sandbox starts first, and `npx` or `uvx` after that.
_STARTUP_WAIT = 15.0


def all_servers(
    owner: Owner, trusted: Sequence[RepositoryServer]
) -> tuple[list[OwnedServer], list[SetupItem]]:
    """The user's own servers, then the repository's. Also what is wrong with the latter."""
    servers, items = [(entry, owner) for entry in owner.config.mcp_servers], []
    own = {entry.name.lower() for entry in owner.config.mcp_servers}
    for server in trusted:
        if server.name.lower() in own:
            detail = "your config has a server of this name, which is used in its place."
            items.append(SetupItem("server", "unused", server.source, server.name, detail))
            continue
        if unset := _unset(server, owner):
            detail = f"it needs {', '.join(unset)}, which is not set. Export it."
            items.append(faulty("server", server.source, detail, server.name))
        its_owner = replace(owner, defined=server)
        try:
            servers.append((_entry(server, its_owner), its_owner))
        except ValidationError:
            detail = "it is not started: write a full URL that starts with http:// or https://."
            items.append(faulty("server", server.source, detail, server.name))
    return servers, items


def program_of(entry: McpServer, owner: Owner) -> Program:
    assert owner.defined
    folder = owner.defined.project
    env = {name: owner.expand(value.get_secret_value(), "") for name, value in entry.env.items()}
    argv = tuple(owner.expand(word, "") for word in entry.command)
    return Program(argv, folder, {PROJECT_VARIABLE: str(folder)} | env, shlex.join(entry.command))


def _entry(server: RepositoryServer, owner: Owner) -> McpServer:
    """Each text is expanded exactly once: a second pass could reach a variable not approved."""
    fields: dict[str, object] = {
        "name": server.name,
        "transport": server.transport,
        "startup_wait": _STARTUP_WAIT,
    }
    if server.url:
        fields |= {"url": owner.expand(server.url, ""), "headers": server.headers}
        if owner.has_login(server.name) and "authorization" not in map(str.lower, server.headers):
            fields["auth"] = {"type": "oauth2"}
    else:
        fields |= {"command": server.command, "env": server.env}
    entry = McpServer.model_validate(fields)
    expanded = program_of(entry, owner)
    whole = entry.model_copy(update={"command": expanded.argv})
    for secret in config_secrets(Config(mcp_servers=(whole,))):
        owner.secrets.add(secret)
    return entry


def _unset(server: RepositoryServer, owner: Owner) -> list[str]:
    texts = (*server.command, *server.env.values(), server.url, *server.headers.values())
    needed = {found[1] for text in texts for found in VARIABLE.finditer(text) if found[2] is None}
    return sorted(needed - {PROJECT_VARIABLE, *owner.environment})
