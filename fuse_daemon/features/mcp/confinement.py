"""Builds a stdio server's sandbox from its own code and its entry's grants. This blocks."""

import os
import shutil
from pathlib import Path

from fuse_daemon.core.config.fields import expand_home
from fuse_daemon.core.config.load import home_of
from fuse_daemon.core.config.sections.mcp import McpServer
from fuse_daemon.core.errors import BadRequest
from fuse_daemon.core.private_files import make_private
from fuse_daemon.features.mcp.link import ServerLink
from fuse_daemon.features.mcp.owner import Owner
from fuse_daemon.features.mcp.program import code_mounts, hidden_paths, installed_at, script_advice
from fuse_policy.patterns import match_host
from fuse_policy.types import Pattern
from fuse_sandbox.egress.guard import HostFilter
from fuse_sandbox.egress.network import Network
from fuse_sandbox.plan import is_system, within
from fuse_sandbox.spec import SYSTEM_PATH, Mount, Spec
from fuse_sandbox.tables import table

_GRANT_HINT = (
    "It runs in a sandbox: its entry can grant paths (`sandbox.read_roots`, `write_roots`), "
    "hosts (`sandbox.network.allow`) and variables (`env`), or say `sandbox: false`."
)


def is_sandboxed(entry: McpServer, owner: Owner) -> bool:
    return entry.sandbox.enabled and owner.config.sandbox.enabled


def confine(entry: McpServer, owner: Owner, link: ServerLink) -> tuple[Spec, list[str]]:
    """Returns the sandbox's spec, and the command to run in it."""
    home = owner.user_home
    toolchains = [home / name for name in table("home")["toolchains"]]
    variables = _variables(entry, owner, toolchains)
    # A remote principal's home exists in its sandbox only, and the operator wrote the command.
    authors_home = home_of(owner.environment) if owner.principal.remote else str(home)
    argv = [expand_home(word, authors_home) for word in entry.command]
    argv[0] = _program(argv[0], variables["PATH"])
    # Never in the workspace, where `npx` and `python -m` would find a repository's code first.
    if not is_sandboxed(entry, owner):
        return Spec(Path(authors_home), variables, home=Path(authors_home), enabled=False), argv

    cache = owner.folder(entry.name) / "cache" / owner.key
    make_private(cache)
    caches = {name: f"{home}/.cache/{sub}" for name, sub in table("environment")["caches"].items()}
    # `uvx` writes to its folder of tools, and the user's own is read-only here.
    caches["UV_TOOL_DIR"] = f"{home}/.cache/uv-tools"
    mounts = [Mount.read(path) for path in toolchains if path.exists()]
    mounts += [Mount.write(cache, home / ".cache"), *_grants(entry, owner)]
    if entry.sandbox.network.allow:
        for name in table("environment")["certificates"]:
            if os.path.isabs(path := owner.environment.get(name, "")) and os.path.exists(path):
                variables.setdefault(name, path)
                mounts.append(Mount.read(path))
    argv[0] = installed_at(argv[0])
    mounts = code_mounts(argv, _visible(mounts)) + mounts
    link.clue = hidden_paths(argv, _visible(mounts))
    link.advice = script_advice(argv, _visible(mounts)) or _GRANT_HINT
    if entry.sandbox.network.allow and any(cache.iterdir()):
        # `npx` takes half an installation for a whole one.
        link.advice += f" If a download was cut short, delete {cache}."
    network, level = _network(entry, owner, link), owner.config.sandbox.level
    return Spec(home, caches | variables, tuple(mounts), home, network, level=level), argv


def _visible(mounts: list[Mount]) -> list[Path]:
    return [mount.target for mount in mounts if mount.kind != "empty"]


def _variables(entry: McpServer, owner: Owner, toolchains: list[Path]) -> dict[str, str]:
    given = owner.environment
    # The agent can write to the workspace, and a program planted there would get these variables.
    folders = [
        folder
        for folder in given.get("PATH", SYSTEM_PATH).split(":")
        if os.path.isabs(folder)
        and (
            not Path(os.path.realpath(folder)).is_relative_to(owner.workspace)
            or within(Path(folder), toolchains)
            or is_system(Path(folder))
        )
    ]
    variables = {"PATH": ":".join(folders) or SYSTEM_PATH, "LANG": given.get("LANG", "C.UTF-8")}
    variables |= {name: given[name] for name in entry.sandbox.pass_env if name in given}
    for name, value in entry.env.items():
        variables[name] = owner.expand(value.get_secret_value(), f"env.{name}")
    return variables


def _program(name: str, search_path: str) -> str:
    if "/" in name and not os.path.isabs(name):
        raise BadRequest(f"Write {name} in its `command` as an absolute path.")
    if found := shutil.which(name, path=search_path):
        return found
    if " " in name:
        raise BadRequest("Write its `command` as a list, with one item for each argument.")
    raise BadRequest(f"There is no program {name}. Install it, or give its absolute path.")


def _grants(entry: McpServer, owner: Owner) -> list[Mount]:
    grants = entry.sandbox
    mounts = [*map(Mount.read, grants.read_roots), *map(Mount.write, grants.write_roots)]
    fuse_home = Path(os.path.realpath(owner.fuse_home))
    for mount in tuple(mounts):
        root = Path(os.path.realpath(mount.source))
        if not root.exists():
            raise BadRequest(f"Its `sandbox` grants {mount.source}, which does not exist.")
        if mount.source.is_relative_to(owner.workspace) and not within(root, [owner.workspace]):
            raise BadRequest(f"{mount.source} links out of the workspace. Grant the real path.")
        if fuse_home.is_relative_to(root):
            mounts.append(Mount.empty(mount.target / fuse_home.relative_to(root)))
    return mounts


def _network(entry: McpServer, owner: Owner, link: ServerLink) -> Network | None:
    allowed, ports = entry.sandbox.network.allow, entry.sandbox.network.host_ports
    patterns = [Pattern(host) for host in allowed]

    async def decide(host: str, port: int) -> str:
        if match_host(patterns, host, port):
            return ""
        return "it is not in this MCP server's `sandbox.network.allow`."

    def note(text: str) -> None:
        link.clue = text
        link.blocks += 1
        link.log.write("fuse", text)

    # With no host allowed the proxy still runs, so that the log names what the server wanted.
    named = tuple(host.strip().lower() for host in allowed if "*" not in host)
    return Network(HostFilter(decide, note), named, owner.environment, ports)
