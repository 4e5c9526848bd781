"""A loop's live agents, as the features see them."""

import os

from msgspec import Struct, field

from fuse_daemon.core.events import Json, Node
from fuse_daemon.engine.agent.loop import Agent
from fuse_daemon.engine.tool import ToolResult
from fuse_daemon.services.models.base import ToolCall
from fuse_policy.restrictions import match_restriction
from fuse_policy.types import Pattern


class NamedAgent(Struct, frozen=True):
    """A subagent that a file defines. It can narrow its parent's tools, and grants nothing."""

    name: str
    description: str
    prompt: str
    # Tools by their names here or in other agents. None: all of its parent's.
    tools: tuple[str, ...] | None = None
    disallowed: tuple[str, ...] = ()
    # An alias. Empty: its parent's model.
    model: str = ""
    # 0: as many as its parent.
    max_turns: int = 0

    def may_use(self, tool: str) -> bool:
        def among(names: tuple[str, ...]) -> bool:
            # A job belongs to the `bash` call that started it.
            meant = "bash" if tool == "job" else tool
            return match_restriction(map(Pattern, names), meant) is not None

        return (self.tools is None or among(self.tools)) and not among(self.disallowed)


class AgentRoster(Struct, frozen=True):
    # By node id.
    live: dict[str, Agent] = field(default_factory=dict)
    # By name, in lower case.
    named: dict[str, NamedAgent] = field(default_factory=dict)
    # By node id: the name of the agent that a child was started as.
    kinds: dict[str, str] = field(default_factory=dict)

    def has_instructions(self, node: Node, source: str) -> bool:
        """Whether that agent's conversation holds the late instructions of this file."""
        return node.id in self.live and source in self.live[node.id].history.instructions

    async def run_tool(self, node: Node, name: str, args: Json) -> ToolResult:
        """Runs a call that a file asks for. It passes the hooks and the gate like a model's."""
        agent, call = self.live[node.id], ToolCall(f"call_{os.urandom(8).hex()}", name, args)
        return await agent.services.dispatcher.run(call, agent.tools(), node, agent.history.turn)
