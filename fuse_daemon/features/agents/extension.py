"""Finds the named subagents, and lists them for the model. `spawn_agent` starts them."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from fuse_daemon.core.config.document import read_file
from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.front_matter import MAX_BYTES, source_of
from fuse_daemon.core.setup_items import SetupItem, fault_warnings, faulty
from fuse_daemon.engine.agent.roster import AgentRoster
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.extension import LoopExtension
from fuse_daemon.engine.repository_files import RepositoryFiles, markdown_under

FOLDER = ".claude/agents"
MAX_AGENTS = 200
# Every request carries the list, so descriptions share this many characters.
LISTING_BUDGET = 12_000
_HEADING = "Named agents. When one fits a task, pass its name to spawn_agent as `agent`:"


class NamedAgents(LoopExtension):
    def __init__(self, context: LoopContext, files: RepositoryFiles, agents: AgentRoster) -> None:
        self._context, self._files, self._named = context, files, agents.named
        self._items: list[SetupItem] | None = None

    async def instructions(self) -> str:
        await self.inventory()
        lines = [f"- {a.name}: {a.description[: self._width()]}" for a in self._named.values()]
        return "\n".join([_HEADING, *lines]) if lines else ""

    async def inventory(self) -> list[SetupItem]:
        if self._items is None:
            # The first of a name wins, so the repository's goes before the user's.
            items = []
            for project in self._files.projects():
                paths = self._files.markdown_under(project / FOLDER)
                items += await self._add(paths, lambda p: self._files.read(p, MAX_BYTES + 1))
            if not self._context.principal.remote:
                items += await self._add(markdown_under(self._context.user_home / FOLDER), _read)
            width = self._width()
            if cut := [a.name for a in self._named.values() if len(a.description) > width]:
                detail = f"the model gets the first {width} characters of each description."
                items.append(SetupItem("agent", "unused", FOLDER, ", ".join(cut[:20]), detail))
            self._items = items
            for warning in fault_warnings(items):
                await self._context.notice(warning)
        return self._items

    def _width(self) -> int:
        return LISTING_BUDGET // max(len(self._named), 1)

    async def _add(
        self, paths: list[Path], read: Callable[[Path], Awaitable[bytes]]
    ) -> list[SetupItem]:
        items = []
        if len(paths) > MAX_AGENTS:
            items.append(
                faulty("agent", paths[MAX_AGENTS], f"only the first {MAX_AGENTS} are read.")
            )
        for path in paths[:MAX_AGENTS]:
            from fuse_daemon.features.agents.definition import parse_agent  # Seldom needed.

            try:
                agent, told = parse_agent(await read(path), path, self._context.config)
            except FuseError as error:
                items.append(faulty("agent", source_of(path, error), f"it is skipped: {error}"))
                continue
            if agent and self._named.setdefault(agent.name.lower(), agent) != agent:
                told = [SetupItem("agent", "unused", str(path), agent.name, "its name is taken.")]
            items += told
        return items


async def _read(path: Path) -> bytes:
    return read_file(path, MAX_BYTES, follow_link=True) or b""
