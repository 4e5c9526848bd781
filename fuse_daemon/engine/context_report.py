"""Answers `loop.context`: what fills the model's window, and what was loaded from files."""

import json
from collections.abc import Mapping, Sequence

from msgspec import to_builtins

from fuse_daemon.core.events import ROOT, Json
from fuse_daemon.engine.agent.history import estimate_tokens
from fuse_daemon.engine.agent.prompt import system_prompt
from fuse_daemon.engine.agent.roster import AgentRoster
from fuse_daemon.engine.extension import LoopExtension, Operation


class ContextReport(LoopExtension):
    def __init__(self, agents: AgentRoster, extensions: Sequence[LoopExtension]) -> None:
        self._agents, self._extensions = agents, extensions

    def operations(self) -> Mapping[str, Operation]:
        return {"loop.context": self._report}

    async def _report(self, params: Json) -> Json:
        items = [item for extension in self._extensions for item in await extension.inventory()]
        agent = self._agents.live[ROOT.id]
        info, history = agent.model.info, agent.history
        schemas = json.dumps([(s.name, s.description, s.parameters) for s in agent.specs()])
        prompt = estimate_tokens(system_prompt(info, ()))
        texts = [await extension.instructions() for extension in self._extensions]
        parts = {
            "System prompt": prompt,
            "Instructions and lists": estimate_tokens(system_prompt(info, texts)) - prompt,
            "Tools": estimate_tokens(schemas),
            "Messages": history.estimated_tokens,
        }
        return {
            "window": info.context_window,
            "parts": parts,
            "minimal": info.minimal,
            "items": to_builtins(items),
        }
