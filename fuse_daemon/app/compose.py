"""The composition root. Every binding builds its loops here, so none can skip a protection."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup
from msgspec import Struct, field
from msgspec.structs import replace

from fuse_daemon.app.environment import LoopEnvironment, loop_environment
from fuse_daemon.core.config.schema import HEADLESS_MAX_TURNS
from fuse_daemon.core.config.sections.sandbox import SandboxSection
from fuse_daemon.core.events import ROOT, Event
from fuse_daemon.core.payloads import ContextSummarized, ModelCallEnd
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.core.worktrees import project_directory
from fuse_daemon.engine.agent.dispatch import Dispatcher
from fuse_daemon.engine.agent.history import History
from fuse_daemon.engine.agent.loop import Agent, AgentServices
from fuse_daemon.engine.agent.marker_guard import MarkerGuard
from fuse_daemon.engine.agent.roster import AgentRoster
from fuse_daemon.engine.agent.subagents import Subagents
from fuse_daemon.engine.ask_user import AskUser
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.context_report import ContextReport
from fuse_daemon.engine.extension import CallHooks, ChangeHooks, LoopExtension
from fuse_daemon.engine.gate.approval import Approvals
from fuse_daemon.engine.gate.approval_mode import ApprovalMode
from fuse_daemon.engine.gate.asks import Asks
from fuse_daemon.engine.gate.classifier import Classifier
from fuse_daemon.engine.gate.flow_guard import FlowGuard
from fuse_daemon.engine.gate.gate import LoopGate
from fuse_daemon.engine.gate.recorder import Recorder
from fuse_daemon.engine.hosting.interfaces import LoopParts, LoopRequest
from fuse_daemon.engine.hosting.journal import Journal
from fuse_daemon.engine.plan_mode import PlanMode
from fuse_daemon.engine.repository_files import RepositoryFiles
from fuse_daemon.engine.scratch import Scratch, remove_leftovers
from fuse_daemon.engine.telemetry_hooks import TelemetryHooks
from fuse_daemon.engine.tool import Tool
from fuse_daemon.features.agents.extension import NamedAgents
from fuse_daemon.features.checkpoints import location as checkpoints
from fuse_daemon.features.checkpoints.extension import Checkpoints
from fuse_daemon.features.checkpoints.manager import CheckpointManager
from fuse_daemon.features.hooks.extension import Hooks
from fuse_daemon.features.hooks.runner import HookRunner
from fuse_daemon.features.instructions.extension import Instructions
from fuse_daemon.features.mcp.extension import McpServers
from fuse_daemon.features.notify.extension import Notifier, UserPresence
from fuse_daemon.features.research.citations import Citations
from fuse_daemon.features.skills.extension import Skills
from fuse_daemon.features.web.extension import Web
from fuse_daemon.features.workspace.extension import Workspace
from fuse_daemon.features.worktrees.extension import WorkTrees, restore
from fuse_daemon.services.audit.base import AuditLog
from fuse_daemon.services.models.base import Model, ModelError, ModelInfo, Progress, Reply, Request
from fuse_daemon.services.models.budget import CostBudget
from fuse_daemon.services.models.router import ModelRouter, RunOptions
from fuse_daemon.services.trust.record import is_trusted
from fuse_daemon.services.trust.watch import TrustWatch
from fuse_policy.access import REQUEST_ACCESS
from fuse_policy.flow import HARMLESS_KEY
from fuse_policy.restrictions import match_restriction
from fuse_policy.types import NETWORK, Mode, Place

_ATTENDED = (ApprovalMode.WAIT, ApprovalMode.TERMINAL, ApprovalMode.APPROVE_ALL_TERMINAL)


class NoModel:
    info = ModelInfo("", "", context_window=0, max_tokens=0)

    async def complete(self, request: Request, progress: Progress | None = None) -> Reply:
        raise ModelError("This loop serves tools to another program, and has no model.")


class LoopFactory(Struct, frozen=True):
    fuse_home: Path
    router: ModelRouter
    audit: AuditLog
    telemetry: TelemetryHooks

    async def prepare(self, loop_request: LoopRequest) -> "PreparedLoop":
        if not loop_request.principal.remote:
            await restore(self.fuse_home, loop_request.directory, loop_request.environment)
        environment = loop_environment(loop_request, self.fuse_home)
        plan = PreparedLoop(self, loop_request, environment, CostBudget(loop_request.max_cost))
        with environment.loaded.naming_unread_files():
            await plan.open_model(loop_request.model)
        return plan

    def secrets(self, loop_request: LoopRequest) -> Secrets:
        return loop_environment(loop_request, self.fuse_home).secrets

    def sandbox_settings(self, loop_request: LoopRequest) -> SandboxSection:
        return loop_environment(loop_request, self.fuse_home).loaded.config.sandbox

    async def usable_models(self, loop_request: LoopRequest) -> list[str]:
        found = loop_environment(loop_request, self.fuse_home)
        return await self.router.usable(found.loaded, found.variables)

    def checkpoints(self, loop_request: LoopRequest) -> tuple[CheckpointManager, Secrets]:
        found = loop_environment(loop_request, self.fuse_home)
        places = found.workspace, found.user_home, self.fuse_home
        return CheckpointManager(found.loaded.config, *places), found.secrets

    async def forget(self, loop_id: str) -> None:
        """Deletes the files of a loop that was removed."""
        await anyio.to_thread.run_sync(remove_leftovers, self.fuse_home, loop_id)
        await anyio.to_thread.run_sync(checkpoints.forget, self.fuse_home, loop_id)


class PreparedLoop(Struct, frozen=True):
    factory: LoopFactory
    loop_request: LoopRequest
    environment: LoopEnvironment
    budget: CostBudget
    _models: dict[str, Model] = field(default_factory=dict)

    @property
    def workspace(self) -> Path:
        return self.environment.workspace

    @property
    def secrets(self) -> Secrets:
        return self.environment.secrets

    @property
    def model_alias(self) -> str:
        return self._models[self.loop_request.model].info.alias

    @property
    def _serves_tools(self) -> bool:
        """Whether this is `fuse mcp-server`, which has no model and uses no MCP server."""
        return self.loop_request.binding == "mcp-server"

    def is_trusted(self) -> bool:
        places = self.factory.fuse_home, self.workspace, self.environment.user_home
        return not self.loop_request.principal.remote and is_trusted(*places)

    def warnings(self) -> Sequence[str]:
        model = self._models[self.loop_request.model].info
        return [*self.environment.warnings(), *model.warnings, *self.budget.warnings(model)]

    async def open_model(self, alias: str) -> Model:
        if self._serves_tools:
            self._models[alias] = NoModel()
        elif alias not in self._models:
            environment = self.environment
            self._models[alias] = await self.factory.router.open(
                alias,
                environment.loaded,
                environment.variables,
                environment.secrets,
                RunOptions(self.loop_request.trace, self.loop_request.effort, self.budget),
            )
        return self._models[alias]

    def assemble(self, journal: Journal, tasks: TaskGroup) -> LoopParts:
        environment, loop_id = self.environment, journal.lease.loop_id
        config, model = environment.loaded.config, self._models[self.loop_request.model]
        history = History(model.info.context_window)
        scratch = Scratch(self.factory.fuse_home, loop_id)
        gate = self._gate(journal, history, scratch.path)
        context = LoopContext(
            loop_id=loop_id,
            principal=self.loop_request.principal,
            config=config,
            environment=environment.variables,
            workspace=environment.workspace,
            user_home=environment.user_home,
            fuse_home=self.factory.fuse_home,
            scratch=scratch.path,
            secrets=environment.secrets,
            review=gate.review,
            emit=journal.emit,
            tasks=tasks,
            conclude=gate.conclude,
            attended=lambda: gate.answers in _ATTENDED and gate.settings.mode is not Mode.OFF,
            read_only=lambda: gate.settings.mode is Mode.PLAN,
        )
        agents = AgentRoster()
        user = UserPresence(self.loop_request.terminal, gate.approvals.asks, journal.is_observed)
        one_shot, has_model = not self.loop_request.interactive, not self._serves_tools
        features = _features(context, environment, user, gate, agents, has_model, one_shot)
        # Before the features, so that it closes after the last of their changes.
        trees = WorkTrees(context, one_shot)
        extensions: list[LoopExtension] = [scratch, trees, *features]
        plan_mode = PlanMode(gate, context, lambda: gate.answers in _ATTENDED)
        if not self._serves_tools:
            limits = config.agents
            extensions += [
                ContextReport(agents, extensions),
                Subagents(agents, self.open_model, limits.max_spawns, limits.max_concurrent),
                AskUser(gate.approvals.asks, journal.emit, lambda: gate.answers in _ATTENDED),
                plan_mode,
            ]

        def tools() -> Mapping[str, Tool]:
            return {tool.spec.name: tool for extension in extensions for tool in extension.tools()}

        def listen(event: Event) -> None:
            if event.seq in self.loop_request.charged_seqs:
                match event.data:
                    case ModelCallEnd(cost_usd=cost) | ContextSummarized(cost_usd=cost):
                        self.budget.add(cost or 0, model.info.alias)
            if event.depth == 0:
                history.apply(event)
            for extension in extensions:
                extension.observe(event)

        journal.listeners.append(listen)
        headers = partial(self.factory.telemetry.headers, loop_id)
        services = AgentServices(
            Dispatcher(
                gate,
                journal.emit,
                headers,
                ChangeHooks(extensions),
                MarkerGuard(self.secrets),
                CallHooks(extensions),
            ),
            environment.secrets,
            journal.state,
            config.throughput.session_tokens,
            disabled=lambda name: match_restriction(gate.settings.disabled, name) is not None,
        )
        max_turns = config.max_turns
        if max_turns is None and not (
            self.loop_request.interactive and gate.answers is ApprovalMode.WAIT
        ):
            max_turns = HEADLESS_MAX_TURNS
        where = [f"Working directory: {environment.workspace}\nScratch directory: $FUSE_SCRATCH"]
        root = agents.live[ROOT.id] = Agent(services, ROOT, history, model, tools, where, max_turns)
        return LoopParts(root, gate, extensions, self.open_model, plan_mode)

    def _gate(self, journal: Journal, history: History, scratch: Path) -> LoopGate:
        environment, loop_request = self.environment, self.loop_request
        config, settings = environment.loaded.config, environment.loaded.gate_settings()
        place = Place(
            workspace=str(environment.workspace),
            home=os.path.realpath(environment.user_home),
            fuse_home=str(self.factory.fuse_home),
            scratch=str(scratch),
            search_path=environment.variables.get("PATH", os.defpath),
            sandboxed=config.sandbox.enabled,
            sandbox_level=config.sandbox.level,
        )
        recorder = Recorder(
            self.factory.audit,
            journal.lease,
            journal.emit,
            environment.secrets,
            environment.identity,
            loop_request.binding,
            place,
        )
        remote_owner = loop_request.answers is ApprovalMode.OWNER
        approvals = Approvals(
            recorder,
            Asks(),
            config.permissions.session_allow,
            save_rules=None if remote_owner else self._save_rules,
            timeout=config.loop_server.approval_timeout if remote_owner else None,
            grants=journal.state.grants,
        )
        alias, guarded = config.permissions.auto.classifier_model, config.permissions.flow_guard
        return LoopGate(
            replace(settings, mode=loop_request.mode or settings.mode),
            recorder,
            approvals,
            Classifier(alias, self.open_model, lambda: history.requests) if alias else None,
            loop_request.answers,
            contained=config.loop_server.unattended == "contained",
            flow=FlowGuard(config, place, self.secrets, journal.emit, self.is_trusted)
            if guarded
            else None,
        )

    async def _save_rules(self, tool: str, rules: list[str]) -> str:
        from fuse_daemon.core.config import edit

        savers: dict[str, Callable[[Path, Path, str], None]]
        savers = {NETWORK: edit.add_project_host, REQUEST_ACCESS: edit.add_project_access}
        save = savers.get(tool, edit.add_project_rule)
        user_file = self.environment.loaded.user_file
        project = project_directory(self.factory.fuse_home, self.workspace)
        for rule in rules:
            if rule.startswith(HARMLESS_KEY):
                save = edit.add_project_access
            await anyio.to_thread.run_sync(save, user_file, project, rule)
        return str(user_file)


def _features(
    context: LoopContext,
    environment: LoopEnvironment,
    user: UserPresence,
    gate: LoopGate,
    agents: AgentRoster,
    has_model: bool,
    one_shot: bool,
) -> Iterator[LoopExtension]:
    """One line for each feature. Their hooks run in this order, and they close in reverse."""
    workspace = Workspace(context, one_shot=one_shot)
    files = RepositoryFiles(context, workspace)
    trust = TrustWatch(context.fuse_home, context.workspace, environment.trust)
    if flow := gate.flow:
        # First, so that an untrusted workspace is marked before anything of it runs.
        flow.watch(workspace.egress)
        yield flow
    yield workspace
    yield Checkpoints(context)
    # Before the skills, so that a blocked prompt runs none of their commands.
    yield Hooks(HookRunner(context, workspace, gate, agents), environment.loaded.hooks, trust)
    if has_model:
        yield Instructions(context, files, agents)
        yield NamedAgents(context, files, agents)
    yield Skills(context, workspace, agents)
    yield Web(context)
    yield Citations()
    if has_model:
        yield Notifier(context, workspace.root, user)
        yield McpServers(context, workspace, trust)
