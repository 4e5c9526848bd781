"""Runs the commands that a skill embeds and attaches its files, each as a call through the gate."""

import os

from fuse_daemon.core.config.fields import expand_home
from fuse_daemon.core.errors import LimitReached
from fuse_daemon.core.events import Node
from fuse_daemon.engine.agent.roster import AgentRoster
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.features.skills.template import FilledTemplate

MAX_CALLS = 32


async def render(
    template: FilledTemplate, context: LoopContext, agents: AgentRoster, node: Node
) -> str:
    """A refusal or a failure stands where the output would."""
    files = attached_files(template, context)
    if len(files) + sum(not isinstance(part, str) for part in template.parts) > MAX_CALLS:
        raise LimitReached(f"It embeds over {MAX_CALLS} commands and files. Use fewer.")
    pieces = []
    for part in template.parts:
        if isinstance(part, str):
            pieces.append(part)
        else:
            result = await agents.run_tool(node, "bash", {"command": part.command})
            pieces.append(result.text.rstrip("\n"))
    for path in files:
        result = await agents.run_tool(node, "read_file", {"path": path})
        pieces.append(f"\n\nThe file {path}:\n{result.text}")
    return "".join(pieces)


def attached_files(template: FilledTemplate, context: LoopContext) -> list[str]:
    paths = (expand_home(path, str(context.user_home)) for path in template.mentions)
    # For a remote principal, a look at the host's disk would tell what the operator has.
    inside = (p for p in paths if not context.principal.remote or (p[0] != "/" and ".." not in p))
    return [path for path in inside if os.path.isfile(context.workspace / path)]
