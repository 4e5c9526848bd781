"""What skills add to a loop: the `skill` tool, their list in the prompt, and slash calls."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fuse_daemon.core.events import ROOT, Node
from fuse_daemon.core.setup_items import SetupItem
from fuse_daemon.core.validation import Validated
from fuse_daemon.engine.agent.roster import AgentRoster
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.extension import LoopExtension
from fuse_daemon.engine.repository_files import RepositoryFiles
from fuse_daemon.engine.tool import BuiltinTool, CallContext, Tool, ToolResult
from fuse_daemon.engine.workspace_access import WorkspaceAccess
from fuse_daemon.features.skills.catalog import SkillCatalog
from fuse_daemon.features.skills.installed import installed_skills
from fuse_daemon.features.skills.repository import add_repository_skills
from fuse_daemon.features.skills.skill import MAX_NAME, Skill
from fuse_policy.restrictions import match_restriction
from fuse_policy.types import Pattern

if TYPE_CHECKING:
    from fuse_daemon.features.skills.template import FilledTemplate

# Every request carries the list, so descriptions share this many characters.
LISTING_BUDGET = 8000
_SHORTEST_DESCRIPTION = 60
_NAMED_SKILLS = 20
_INSTRUCTIONS = Path(__file__).with_name("instructions.txt")
Render = Callable[[Skill, str, Node], Awaitable[str]]


class SkillArguments(Validated):
    name: str
    args: str = ""


class SkillTool(BuiltinTool[SkillArguments]):
    name = "skill"
    description = "Load a skill's instructions by name."
    arguments = SkillArguments

    def __init__(self, catalog: Callable[[], SkillCatalog], render: Render) -> None:
        super().__init__()
        self._catalog, self._render = catalog, render

    async def execute(self, args: SkillArguments, call: CallContext) -> ToolResult:
        skill = self._catalog().by_name.get(args.name.strip().lower().removeprefix("/"))
        if skill is None:
            names = ", ".join(skill.name for skill in self._catalog().for_model())
            return ToolResult(f"No skill `{args.name[:MAX_NAME]}`. There are: {names}.", "error")
        if skill.user_only:
            return ToolResult(f"Only the user can start this skill, with {skill.command}.", "error")
        return ToolResult(await self._render(skill, args.args, call.node))


class Skills(LoopExtension):
    def __init__(
        self, context: LoopContext, workspace: WorkspaceAccess, agents: AgentRoster
    ) -> None:
        self._context, self._agents = context, agents
        self._files = RepositoryFiles(context, workspace)
        self._listed: str | None = None
        self.catalog = self._installed()
        self._tool = SkillTool(lambda: self.catalog, self._render)
        self._disabled = match_restriction(
            map(Pattern, context.config.permissions.disabled), SkillTool.name
        )
        writable = map(Path, context.config.permissions.auto.write_roots)
        read_roots = self.catalog.read_roots(
            writable=(context.workspace, context.scratch, *writable),
            private=(context.user_home, context.fuse_home),
        )
        workspace.share_read_only(read_roots)

    def tools(self) -> Sequence[Tool]:
        return (self._tool,) if self.catalog.for_model() else ()

    async def instructions(self) -> str:
        if self._listed is None:
            self._listed = await self._list_for_model()
        return self._listed

    async def inventory(self) -> list[SetupItem]:
        await self._read_all()
        return self.catalog.items

    async def _list_for_model(self) -> str:
        await self._read_all()
        for warning in self.catalog.warnings:
            await self._context.notice(warning)
        skills = self.catalog.for_model()
        if self._disabled or not skills:
            return ""
        lines = _listing(skills)
        cut = [s.name for s, line in zip(skills, lines, strict=True) if line != _line(s)]
        if cut:
            more = f" and {len(cut) - _NAMED_SKILLS} more" if len(cut) > _NAMED_SKILLS else ""
            await self._context.notice(
                f"The skills' descriptions exceed {LISTING_BUDGET} characters together, so the "
                f"model gets less of: {', '.join(cut[:_NAMED_SKILLS])}{more}. Shorten some."
            )
        return _INSTRUCTIONS.read_text() + "\n".join(lines)

    async def expand_input(self, text: str) -> str:
        if not text.lstrip().startswith("/"):
            return text
        await self._read_all()  # the user may have written or edited it a moment ago
        called = self._called(text)
        return str(self._fill(*called)) if called else text

    def holds_input(self, typed: str) -> bool:
        called = self._called(typed)
        return bool(called and not self._fill(*called).is_plain)

    async def prepare_input(self, typed: str, content: str) -> str:
        called = self._called(typed)
        return await self._render(*called, ROOT) if called else content

    def _called(self, text: str) -> tuple[Skill, str] | None:
        command, arguments, *_ = (*text.strip().split(maxsplit=1), "", "")
        skill = self.catalog.find(command)
        return (skill, arguments) if skill else None

    async def _render(self, skill: Skill, arguments: str, node: Node) -> str:
        from fuse_daemon.features.skills.embedding import render

        return await render(self._fill(skill, arguments), self._context, self._agents, node)

    def _fill(self, skill: Skill, arguments: str) -> "FilledTemplate":
        from fuse_daemon.features.skills.template import fill

        return fill(skill, arguments, self._files.root)

    async def _read_all(self) -> None:
        catalog = self._installed()
        await add_repository_skills(catalog, self._files)
        self.catalog = catalog

    def _installed(self) -> SkillCatalog:
        context = self._context
        return installed_skills(
            context.config, context.user_home, context.fuse_home, remote=context.principal.remote
        )


def _listing(skills: list[Skill]) -> list[str]:
    """Cuts the longest descriptions first, and past that leaves only the names."""
    room, lengths = LISTING_BUDGET, sorted(len(skill.description) for skill in skills)
    for index, length in enumerate(lengths):
        width = room // (len(lengths) - index)
        if length > width:
            break
        room -= length
    described = len(skills)
    if width < _SHORTEST_DESCRIPTION:
        width, described = _SHORTEST_DESCRIPTION, LISTING_BUDGET // _SHORTEST_DESCRIPTION
    lines = [_line(skill, width) for skill in skills[:described]]
    return lines + [f"- {skill.name}" for skill in skills[described:]]


def _line(skill: Skill, width: int = LISTING_BUDGET) -> str:
    text = skill.description
    return f"- {skill.name}: {text if len(text) <= width else text[: width - 1] + '…'}"
