"""The composition root. Every binding builds its loops here, so none can skip a protection."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup
from msgspec import Struct, field
from msgspec.structs import replace

from fuse_daemon.app.environment import Setting, setting_for
from fuse_daemon.core.config.schema import HEADLESS_MAX_TURNS
from fuse_daemon.core.events import ROOT, Event
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.engine.agent.dispatch import Dispatcher
from fuse_daemon.engine.agent.history import History
from fuse_daemon.engine.agent.loop import Agent, Surroundings
from fuse_daemon.engine.agent.subagents import Subagents
from fuse_daemon.engine.ask_user import AskUser
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.extension import Equipment
from fuse_daemon.engine.gate.approval import Approvals
from fuse_daemon.engine.gate.approval_mode import Answers
from fuse_daemon.engine.gate.asks import Asks
from fuse_daemon.engine.gate.classifier import Classifier
from fuse_daemon.engine.gate.gate import LoopGate
from fuse_daemon.engine.gate.recorder import Recorder
from fuse_daemon.engine.hosting.interfaces import Assembly, Launch
from fuse_daemon.engine.hosting.journal import Journal
from fuse_daemon.engine.scratch import Scratch, remove_leftovers
from fuse_daemon.engine.telemetry_hooks import Tap
from fuse_daemon.engine.tool import Tool
from fuse_daemon.features.checkpoints import manager as checkpoints
from fuse_daemon.features.checkpoints.extension import Checkpoints
from fuse_daemon.features.mcp.extension import attach
from fuse_daemon.features.research.citations import Citations
from fuse_daemon.features.skills.extension import Skills
from fuse_daemon.features.web.extension import Web
from fuse_daemon.features.workspace.extension import Workspace
from fuse_daemon.services.audit.base import AuditLog
from fuse_daemon.services.models.base import Model, ModelError, ModelInfo, Progress, Reply, Request
from fuse_daemon.services.models.router import ModelRouter
from fuse_policy.patterns import match
from fuse_policy.types import NETWORK, Place

_ATTENDED = (Answers.WAIT, Answers.TERMINAL, Answers.APPROVE_ALL_TERMINAL)


class NoModel:
    info = ModelInfo("", "", context_window=0, max_tokens=0)

    async def complete(self, request: Request, progress: Progress | None = None) -> Reply:
        raise ModelError("This loop serves tools to another program, and has no model.")


class Composition(Struct, frozen=True):
    fuse_home: Path
    router: ModelRouter
    audit: AuditLog
    tap: Tap

    async def prepare(self, launch: Launch) -> "LoopPlan":
        plan = LoopPlan(self, launch, setting_for(launch, self.fuse_home))
        await plan.open_model(launch.model)
        return plan

    def secrets(self, launch: Launch) -> Secrets:
        return setting_for(launch, self.fuse_home).secrets

    async def forget(self, loop_id: str) -> None:
        """Deletes the files of a loop that was removed."""
        await anyio.to_thread.run_sync(remove_leftovers, self.fuse_home, loop_id)
        await anyio.to_thread.run_sync(checkpoints.forget, self.fuse_home, loop_id)


class LoopPlan(Struct, frozen=True):
    composition: Composition
    launch: Launch
    setting: Setting
    _models: dict[str, Model] = field(default_factory=dict)

    @property
    def workspace(self) -> Path:
        return self.setting.workspace

    @property
    def secrets(self) -> Secrets:
        return self.setting.secrets

    @property
    def model_alias(self) -> str:
        return self._models[self.launch.model].info.alias

    @property
    def _serves_tools(self) -> bool:
        """`fuse mcp-server`: another program's model calls, and borrows no MCP login."""
        return self.launch.binding == "mcp-server"

    def warnings(self) -> Sequence[str]:
        return self.setting.warnings()

    async def open_model(self, alias: str) -> Model:
        if self._serves_tools:
            self._models[alias] = NoModel()
        elif alias not in self._models:
            setting = self.setting
            self._models[alias] = await self.composition.router.open(
                alias, setting.loaded, setting.environment, setting.secrets, self.launch.trace
            )
        return self._models[alias]

    def assemble(self, journal: Journal, tasks: TaskGroup) -> Assembly:
        setting, loop_id = self.setting, journal.lease.loop_id
        config, model = setting.loaded.config, self._models[self.launch.model]
        history = History(model.info.context_window)
        scratch = Scratch(self.composition.fuse_home, loop_id)
        gate = self._gate(journal, history, scratch.path)
        context = LoopContext(
            loop_id=loop_id,
            principal=self.launch.principal,
            config=config,
            environment=setting.environment,
            workspace=setting.workspace,
            user_home=setting.user_home,
            fuse_home=self.composition.fuse_home,
            scratch=scratch.path,
            secrets=setting.secrets,
            review=gate.review,
            emit=journal.emit,
            tasks=tasks,
        )
        agents: dict[str, Agent] = {}
        parts: list[Equipment] = [scratch, *_equip(context)]
        if not self._serves_tools:
            limits = config.agents
            parts += [
                attach(context),
                Subagents(agents, self.open_model, limits.max_spawns, limits.max_concurrent),
                AskUser(gate.approvals.asks, journal.emit, lambda: gate.answers in _ATTENDED),
            ]

        def tools() -> Mapping[str, Tool]:
            return {tool.spec.name: tool for part in parts for tool in part.tools()}

        async def before_change() -> None:
            for part in parts:
                await part.before_change()

        def listen(event: Event) -> None:
            if event.depth == 0:
                history.apply(event)
            for part in parts:
                part.observe(event)

        journal.listeners.append(listen)
        headers = partial(self.composition.tap.headers, loop_id)
        surroundings = Surroundings(
            Dispatcher(gate, journal.emit, headers, before_change),
            setting.secrets,
            journal.state,
            config.throughput.session_tokens,
            disabled=lambda name: match(gate.settings.disabled, name) is not None,
        )
        max_turns = config.max_turns
        if max_turns is None and not (self.launch.interactive and gate.answers is Answers.WAIT):
            max_turns = HEADLESS_MAX_TURNS
        where = [f"Working directory: {setting.workspace}\nScratch directory: $FUSE_SCRATCH"]
        agents[ROOT.id] = Agent(surroundings, ROOT, history, model, tools, where, max_turns)
        return Assembly(agents[ROOT.id], gate, parts, self.open_model)

    def _gate(self, journal: Journal, history: History, scratch: Path) -> LoopGate:
        setting, launch = self.setting, self.launch
        config, settings = setting.loaded.config, setting.loaded.gate_settings()
        place = Place(
            workspace=str(setting.workspace),
            home=os.path.realpath(setting.user_home),
            fuse_home=str(self.composition.fuse_home),
            scratch=str(scratch),
            search_path=setting.environment.get("PATH", os.defpath),
            sandboxed=config.sandbox.enabled,
        )
        recorder = Recorder(
            self.composition.audit,
            journal.lease,
            journal.emit,
            setting.secrets,
            setting.identity,
            launch.binding,
            place,
        )
        remote_owner = launch.answers is Answers.OWNER
        approvals = Approvals(
            recorder,
            Asks(),
            config.permissions.session_allow,
            save_rules=None if remote_owner else self._save_rules,
            timeout=config.loop_server.approval_timeout if remote_owner else None,
            grants=journal.state.grants,
        )
        alias = config.permissions.auto.classifier_model
        return LoopGate(
            replace(settings, mode=launch.mode or settings.mode),
            recorder,
            approvals,
            Classifier(alias, self.open_model, lambda: history.requests) if alias else None,
            launch.answers,
            contained=config.loop_server.unattended == "contained",
        )

    async def _save_rules(self, tool: str, rules: list[str]) -> str:
        from fuse_daemon.core.config import edit

        save = edit.add_project_host if tool == NETWORK else edit.add_project_rule
        user_file = self.setting.loaded.user_file
        for rule in rules:
            await anyio.to_thread.run_sync(save, user_file, self.workspace, rule)
        return str(user_file)


def _equip(context: LoopContext) -> list[Equipment]:
    skills = Skills(context)
    workspace = Workspace(context, extra_read_roots=skills.read_roots)
    skills.read_repository_with(workspace)
    return [workspace, Checkpoints(context), skills, Web(context), Citations()]
