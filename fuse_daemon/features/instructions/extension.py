"""Gives the model its instructions: some in the system prompt, the rest when they apply."""

import os
from contextlib import suppress
from pathlib import Path

import anyio

from fuse_daemon.core.context_payloads import ContextAdded
from fuse_daemon.core.events import ROOT, Draft
from fuse_daemon.core.repository import folders_down
from fuse_daemon.core.setup_items import SetupItem, fault_warnings, faulty
from fuse_daemon.engine.agent.history import BYTES_PER_TOKEN
from fuse_daemon.engine.agent.roster import AgentRoster
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.extension import LoopExtension, ToolUse
from fuse_daemon.engine.repository_files import RepositoryFiles, markdown_under
from fuse_daemon.engine.tool import ToolResult
from fuse_daemon.features.instructions import places
from fuse_daemon.features.instructions.globs import glob_matches
from fuse_daemon.features.instructions.loader import (
    MAX_FILES,
    InstructionFile,
    InstructionLoader,
    PathRuleFile,
)

# At the start, and as much again for all that comes later.
MAX_BYTES = 128 << 10
_FOR_A_SMALL_WINDOW = 32 << 10


class Instructions(LoopExtension):
    def __init__(self, context: LoopContext, files: RepositoryFiles, agents: AgentRoster) -> None:
        self._context, self._files, self._agents = context, files, agents
        self._start = InstructionLoader(files, MAX_BYTES, {})
        self._late = InstructionLoader(files, MAX_BYTES, {})
        self._prompt: str | None = None
        # Each with the folder that its globs start from.
        self._rules: list[tuple[Path, PathRuleFile]] = []
        self._loaded: dict[Path, list[InstructionFile]] = {}
        self._searched: dict[Path, list[Path]] = {}
        self._lock = anyio.Lock(fast_acquire=True)

    async def instructions(self) -> str:
        return await self._read_at_start()

    async def inventory(self) -> list[SetupItem]:
        await self._read_at_start()
        later = [
            SetupItem("instructions", "later", str(rule.path), "", f"for {', '.join(rule.globs)}")
            for _, rule in self._rules
            if rule.path not in self._loaded
        ]
        return [*self._start.items, *self._late.items, *later]

    async def after_call(self, use: ToolUse, result: ToolResult) -> None:
        await self._read_at_start()
        node = use.call.node
        async with self._lock:
            earlier = len(self._late.items)
            touched = places.touched_paths(use.tool, use.args, self._context.workspace)
            for path in dict.fromkeys(touched):
                for file in await self._covering(path):
                    if not self._agents.has_instructions(node, file.source):
                        added = ContextAdded(file.source, str(file), lasting=True)
                        await self._context.emit(Draft.of(added, node, use.call.turn))
            await self._warn(self._late.items[earlier:])

    async def _read_at_start(self) -> str:
        """The user's own first, then from the top down. The top is the first to be cut."""
        async with self._lock:
            if self._prompt is not None:
                return self._prompt
            context = self._context
            loader = self._start = InstructionLoader(self._files, self._room(), {})
            personal: list[InstructionFile] = []
            project: list[InstructionFile] = []
            if not context.principal.remote:
                paths = places.personal_files(context.user_home, context.fuse_home)
                rules = markdown_under(context.user_home / places.RULES)
                for path in paths + await self._unscoped(loader, rules, self._files.root, True):
                    personal += await loader.load(path, personal=True)
            for folder in reversed(self._files.folders):
                paths = await self._files_of(loader, folder, places.files_in(folder))
                project[:0] = [file for path in paths for file in await loader.load(path, False)]
            await self._warn(loader.items)
            self._late = InstructionLoader(self._files, self._room(), loader.known)
            self._prompt = "\n\n".join(map(str, personal + project))
            return self._prompt

    def _room(self) -> int:
        """A quarter of the model's window, within bounds."""
        if not (root := self._agents.live.get(ROOT.id)):
            return MAX_BYTES
        quarter = root.model.info.context_window * BYTES_PER_TOKEN // 4
        return min(max(quarter, _FOR_A_SMALL_WINDOW), MAX_BYTES)

    async def _files_of(
        self, loader: InstructionLoader, folder: Path, named: list[Path]
    ) -> list[Path]:
        if folder == self._files.home:
            return [path for path in named if path.parent == folder]
        rules = self._files.markdown_under(folder / places.RULES)
        return named + await self._unscoped(loader, rules, folder, False)

    async def _unscoped(
        self, loader: InstructionLoader, rules: list[Path], folder: Path, personal: bool
    ) -> list[Path]:
        """The rule files that always apply. It keeps the others for later."""
        always = []
        if len(rules) > MAX_FILES:
            detail = f"only the first {MAX_FILES} rule files are read."
            loader.items.append(faulty("instructions", rules[MAX_FILES], detail))
        for path in rules[:MAX_FILES]:
            if rule := await loader.path_rule(path, personal):
                self._rules.append((folder, rule))
            else:
                always.append(path)
        return always

    async def _covering(self, path: Path) -> list[InstructionFile]:
        """The late instructions that apply to a file or a folder, from the top down."""
        due: list[tuple[Path, bool]] = []
        for folder in folders_down(self._files.root, path if os.path.isdir(path) else path.parent):
            if folder not in self._files.folders and folder.name != ".claude":
                if folder not in self._searched:
                    named = places.exact_files_in(folder)
                    self._searched[folder] = await self._files_of(self._late, folder, named)
                due += [(file, False) for file in self._searched[folder]]
        for folder, rule in self._rules:
            with suppress(ValueError):
                name = str(path.relative_to(folder))
                if any(glob_matches(glob, name) for glob in rule.globs):
                    due.append((rule.path, rule.personal))
        for file, personal in due:
            if file not in self._loaded:
                self._loaded[file] = await self._late.load(file, personal)
        return [each for file, _ in due for each in self._loaded[file]]

    async def _warn(self, items: list[SetupItem]) -> None:
        for warning in fault_warnings(items):
            await self._context.notice(warning)
