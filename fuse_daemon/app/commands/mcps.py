"""`fuse mcps`: the MCP servers in your config."""

import os
from argparse import Namespace
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from msgspec.structs import replace

from fuse_daemon.app.commands.arguments import CommandParser, add_verb
from fuse_daemon.app.commands.console import load_and_warn, tell, warn
from fuse_daemon.core.config.credentials import known_secrets
from fuse_daemon.core.config.edit import add_mcp_server, remove_mcp_server
from fuse_daemon.core.config.load import home_of
from fuse_daemon.core.errors import NotFound
from fuse_daemon.core.principal import LOCAL_USER
from fuse_daemon.engine.scratch import remove_tree
from fuse_daemon.engine.workspace_access import Program, ServerProcess
from fuse_daemon.features.mcp.entries import entry_from
from fuse_daemon.features.mcp.faults import fault, key_warnings
from fuse_daemon.features.mcp.log import read_log
from fuse_daemon.features.mcp.owner import Owner, server_folder
from fuse_daemon.features.mcp.pins import forget_pins
from fuse_daemon.features.mcp.repository import OwnedServer, all_servers
from fuse_daemon.services.trust.status import trust_status
from fuse_proto.local import fuse_home
from fuse_proto.text import one_line

if TYPE_CHECKING:
    from fuse_daemon.features.mcp.server import ServerConnection


def main(argv: list[str]) -> int:
    flags = _parser().parse_args(argv or ["list"])
    return int(flags.run(flags))


def _parser() -> CommandParser:
    parser = CommandParser("fuse mcps", description=__doc__)
    verb = partial(add_verb, parser.add_subparsers(required=True, metavar="VERB"))
    listing = verb("list", _list, "list the servers")
    listing.add_argument("--live", action="store_true", help="connect to each")
    add = verb("add", _add, "add a server")
    add.add_argument("--name", required=True)
    add.add_argument("--transport", help="stdio, streamable-http or sse")
    add.add_argument("--command", help="the program and its arguments, in one string")
    add.add_argument("--url")
    add.add_argument("--auth", help="none, bearer, oauth2 or identity")
    add.add_argument("--token", help="for bearer; '${VAR}' keeps it out of the file")
    for name in ("--client-id", "--client-secret", "--scopes", "--audience"):
        add.add_argument(name)
    grants = {"--env": "NAME=VALUE", "--read": "PATH", "--write": "PATH", "--allow-host": "HOST"}
    for name, value in grants.items():
        add.add_argument(name, metavar=value, action="append", default=[], help="a stdio grant")
    add.add_argument("--header", metavar="'NAME: VALUE'", action="append", default=[])
    add.add_argument("--no-sandbox", action="store_true", help="run it with all your rights")
    verb("remove", _remove, "remove a server, and its login and logs").add_argument("name")
    verb("tools", _tools, "list the tools").add_argument("name", nargs="?")
    logs = verb("logs", _logs, "show what the servers logged")
    logs.add_argument("name", nargs="?")
    logs.add_argument("--lines", type=int, default=200, help="for each server")
    verb("login", _login, "log in to an oauth2 server in the browser").add_argument("name")
    verb("accept", _accept, "accept a server's changed tools").add_argument("name")
    return parser


def _list(flags: Namespace) -> int:
    owner, servers = _servers(None)
    entries = [entry for entry, _ in servers]
    states = [f"misconfigured: {fault(entry)}" if fault(entry) else "" for entry in entries]
    if flags.live:
        states = [_state(server) for server in _inspect(servers)]
    for entry, state in zip(entries, states, strict=True):
        guard: str = entry.auth.type
        if entry.transport == "stdio":
            sandboxed = entry.sandbox.enabled and owner.config.sandbox.enabled
            guard = "sandboxed" if sandboxed else "unsandboxed"
        target = " ".join(entry.command) if entry.transport == "stdio" else entry.url
        _row(owner, entry.name, entry.transport, guard, target, state)
    warn(key_warnings(owner.config))
    return 0


def _add(flags: Namespace) -> int:
    entry, user_file = entry_from(flags), _user_file()
    add_mcp_server(user_file, entry)
    step = "login" if entry.get("auth", {}).get("type") == "oauth2" else "tools"
    print(f"Added {flags.name} to {user_file}. Next: fuse mcps {step} {flags.name}")
    return 0


def _remove(flags: Namespace) -> int:
    remove_mcp_server(_user_file(), flags.name)
    remove_tree(server_folder(Path(fuse_home()), flags.name))
    print(f"Removed {one_line(flags.name)}.")
    return 0


def _tools(flags: Namespace) -> int:
    owner, entries = _servers(flags.name)
    servers = _inspect(entries)
    for server in servers:
        from fuse_daemon.features.mcp.tools import tools_of

        for tool in tools_of(server):
            known = server.pins.knows(name := tool.spec.name.partition("/")[2])
            mark = ("[changed] " if known else "[new] ") if tool.objection({}) else ""
            # The user reads what the server offers; the model, only what is pinned.
            offered = server.catalog.definitions.get(name, {"description": tool.spec.description})
            _row(owner, tool.spec.name, mark + " ".join(offered["description"].split()))
        for name, reason in server.catalog.refused.items():
            _tell(f"{server.entry.name}: {name} is left out: {reason}")
        if server.status != "connected":
            _tell(f"{server.entry.name}: {_state(server)}")
        elif server.clue:
            _tell(f"warning: {server.entry.name}: {server.clue}")
    return int(any(server.status != "connected" for server in servers))


def _logs(flags: Namespace) -> int:
    for entry, owner in _servers(flags.name)[1]:
        lines = read_log(owner.folder(entry.name))
        if not lines:
            _tell(f"{entry.name} has logged nothing yet.")
        for line in lines[max(0, len(lines) - flags.lines) :]:
            _row(owner, *([] if flags.name else [entry.name]), line)
    return 0


def _login(flags: Namespace) -> int:
    from fuse_daemon.features.mcp.inspection import log_in

    server = anyio.run(log_in, *_servers(flags.name)[1][0])
    print(f"Logged in to {flags.name}: {_state(server)}.")
    return 0


def _accept(flags: Namespace) -> int:
    entry, owner = _servers(flags.name)[1][0]
    forget_pins(owner.folder(entry.name))
    return _tools(flags)


def _user_file() -> Path:
    return Path(fuse_home(), "config.yml")


def _servers(name: str | None) -> tuple[Owner, list[OwnedServer]]:
    """Those of the config, and the trusted ones of this repository."""
    loaded, environment = load_and_warn(), dict(os.environ)
    config = loaded.config

    @asynccontextmanager
    async def open_server(program: Program) -> AsyncIterator[ServerProcess]:
        from fuse_daemon.app.skill_menu import open_here

        async with (
            open_here(loaded, environment, Path.cwd()) as workspace,
            workspace.open_server(program) as process,
        ):
            yield process

    assert loaded.foreign
    trust = trust_status(loaded.fuse_home, loaded.foreign)
    owner = Owner(
        replace(LOCAL_USER, subject=config.tool_identity.local_subject),
        config,
        environment,
        Path.cwd(),
        Path(home_of(environment)),
        loaded.fuse_home,
        known_secrets(config, environment),
        open_server=open_server,
        is_unchanged=trust.is_unchanged,
    )
    servers, items = all_servers(owner, trust.servers)
    warn([*trust.warnings(), *map(str, items)])
    if name is None:
        if not servers:
            _tell("No MCP server is configured. Add one with `fuse mcps add`.")
        return owner, servers
    if named := [server for server in servers if server[0].name == name]:
        return owner, named
    raise NotFound(one_line(f"There is no MCP server `{name}`. `fuse mcps list` names them."))


def _inspect(servers: Sequence[OwnedServer]) -> "list[ServerConnection]":
    if not servers:
        return []
    from fuse_daemon.features.mcp.inspection import inspect

    return anyio.run(inspect, servers)


def _state(server: "ServerConnection") -> str:
    if server.status != "connected":
        return f"{server.status}: {server.error}"
    count = len(server.catalog.definitions)
    return f"connected, {count} tool{'s' * (count != 1)}"


def _row(owner: Owner, *cells: str) -> None:
    print("\t".join(one_line(owner.secrets.redact(cell)) for cell in cells).rstrip("\t"))


def _tell(text: str) -> None:
    tell(one_line(text))  # it may hold a server's words
