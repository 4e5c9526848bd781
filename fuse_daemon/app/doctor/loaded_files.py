"""Lists the instructions, skills, commands, agents, hooks and servers of a loop here."""

import os
from pathlib import Path

from fuse_daemon.app.doctor.check import Check
from fuse_daemon.app.skill_menu import open_here
from fuse_daemon.core.config.credentials import known_secrets
from fuse_daemon.core.config.load import LoadedConfig
from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.setup_items import SetupItem
from fuse_daemon.engine.agent.roster import AgentRoster
from fuse_daemon.engine.repository_files import RepositoryFiles
from fuse_daemon.features.agents.extension import NamedAgents
from fuse_daemon.features.hooks.extension import settings_inventory
from fuse_daemon.features.instructions.extension import Instructions
from fuse_daemon.features.mcp.extension import McpServers
from fuse_daemon.features.skills.extension import Skills
from fuse_daemon.services.trust.status import trust_status
from fuse_daemon.services.trust.watch import TrustWatch

_NAMES = {"instructions": "instructions", "rules": "rules", "server": "mcp"}
_WARNED = ("faulty", "waiting")


async def check_loaded_files(loaded: LoadedConfig) -> list[Check]:
    try:
        items = await find_setup(loaded, Path.cwd())
    except FuseError as error:
        return [Check("instructions", "warn", f"the files here cannot be read: {error}")]
    redact = known_secrets(loaded.config, os.environ).redact
    return [
        Check(
            _NAMES.get(item.kind, f"{item.kind}s"),
            "warn" if item.status in _WARNED else "ok",
            redact(str(item) if item.status == "faulty" else f"{item.status}: {item}"),
        )
        for item in sorted(items, key=lambda item: item.status in _WARNED)
        # `check_config` has told of the others.
        if str(item) not in loaded.warnings and item.source != "built-in"
    ]


async def find_setup(loaded: LoadedConfig, workspace: Path) -> list[SetupItem]:
    """It starts no hook and no server."""
    assert loaded.foreign
    trust = TrustWatch(loaded.fuse_home, workspace, trust_status(loaded.fuse_home, loaded.foreign))
    async with open_here(loaded, os.environ, workspace) as opened:
        context, agents = opened.context, AgentRoster()
        files = RepositoryFiles(context, opened)
        parts = (
            Instructions(context, files, agents),
            Skills(context, opened, agents),
            NamedAgents(context, files, agents),
            McpServers(context, opened, trust),
        )
        items = [item for part in parts for item in await part.inventory()]
    return items + settings_inventory(loaded.hooks, trust)
