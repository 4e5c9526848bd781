"""`spawn_agent`: children that share their parent's gate, sandbox and principal."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager

import anyio

from fuse_daemon.core.errors import FuseError, LimitReached, explain, outcome_of
from fuse_daemon.core.events import ROOT, Draft, Event, Json, Node
from fuse_daemon.core.payloads import RequestFailed, SpawnDone, SpawnStart, UserInput
from fuse_daemon.core.validation import Field, Validated
from fuse_daemon.engine.agent.history import History
from fuse_daemon.engine.agent.loop import Agent
from fuse_daemon.engine.agent.prompt import prompt
from fuse_daemon.engine.agent.roster import AgentRoster, NamedAgent
from fuse_daemon.engine.extension import LoopExtension
from fuse_daemon.engine.tool import BadArguments, BuiltinTool, CallContext, Tool, ToolResult
from fuse_daemon.services.models.base import Model

MAX_DEPTH = 5
_CHILD_TURNS = 100
_GENERAL = NamedAgent("general-purpose", "", "")


class SpawnArguments(Validated):
    label: str = Field(min_length=1, description="A few words")
    task: str = Field(min_length=1, description="Complete in itself")
    system_prompt: str = ""
    tools: list[str] = Field(default=[], description="Default: all of yours")
    model: str = ""
    agent: str = ""


class _Slot:
    """One of the places for a running subagent. It is free while that agent waits for children."""

    def __init__(self, slots: anyio.Semaphore) -> None:
        self._slots = slots
        self._held = False
        self._waits = 0
        self._taking = anyio.Lock(fast_acquire=True)

    async def take(self) -> None:
        """Waits for a free place, unless this agent has one or is waiting for a child."""
        async with self._taking:
            if not (self._held or self._waits):
                await self._slots.acquire()
                self._held = True
                if self._waits:
                    self.give_back()

    def give_back(self) -> None:
        if self._held:
            self._held = False
            self._slots.release()

    @asynccontextmanager
    async def lent(self) -> AsyncIterator[None]:
        self._waits += 1
        self.give_back()
        try:
            yield
        finally:
            self._waits -= 1
            # Under cancellation this raises at once, and takes nothing.
            await self.take()


class Subagents(BuiltinTool[SpawnArguments], LoopExtension):
    name = "spawn_agent"
    description = (
        "Give a task to a child agent and get its answer. Calls in one reply run in parallel."
    )
    arguments = SpawnArguments

    def __init__(
        self,
        roster: AgentRoster,
        open_model: Callable[[str], Awaitable[Model]],
        max_spawns: int,
        max_concurrent: int,
    ) -> None:
        super().__init__()
        self._agents, self._named, self._kinds = roster.live, roster.named, roster.kinds
        self._open_model = open_model
        self._max_spawns, self._max_concurrent = max_spawns, max_concurrent
        self._spawned = 0
        self._semaphore = anyio.Semaphore(max_concurrent)
        self._slots: dict[str, _Slot] = {}

    def tools(self) -> Sequence[Tool]:
        return (self,)

    def observe(self, event: Event) -> None:
        if isinstance(event.data, SpawnStart):
            self._spawned = max(self._spawned, event.data.number)
        elif event.depth and (child := self._agents.get(event.node_id)):
            child.history.apply(event)

    def offered_to(self, node: Node) -> bool:
        return (
            self._spawned < self._max_spawns
            and len(self._slots) < self._max_concurrent
            and node.depth < MAX_DEPTH
        )

    def check(self, args: Json) -> Json:
        try:
            return super().check(args)
        except BadArguments as error:
            raise BadArguments(f"{error}{self._budget()}") from None

    async def execute(self, args: SpawnArguments, call: CallContext) -> ToolResult:
        parent = self._agents[call.node.id]
        try:
            named = self._find(args.agent)
            alias = args.model or named.model
            model = await self._open_model(alias) if alias else parent.model
            child = self._create(parent, args, named, model)
        except FuseError as error:
            return ToolResult(f"{error}{self._budget()}", "error")

        emit = parent.services.dispatcher.emit
        start = SpawnStart(child.node.id, args.label, args.task, self._spawned, call.id)
        slot = self._slots[child.node.id] = _Slot(self._semaphore)
        self._agents[child.node.id] = child
        async with self._waiting(parent):
            try:
                await emit(Draft.of(start, call.node, call.turn))
                await slot.take()
                answer, failure = await self._run(child, args.task)
            finally:
                slot.give_back()
                del self._slots[child.node.id], self._agents[child.node.id]
            done = SpawnDone(child.node.id, args.label, answer, failure)
            await emit(Draft.of(done, call.node, call.turn))
        if failure:
            return ToolResult(f"The agent failed: {failure}{self._budget()}", "error")
        return ToolResult(f"{answer}{self._budget()}")

    def _find(self, name: str) -> NamedAgent:
        if named := self._named.get(name.strip().lower()):
            return named
        if name.strip().lower() not in ("", _GENERAL.name):
            known = ", ".join(each.name for each in self._named.values()) or "none"
            raise BadArguments(f"No agent is named {name[:64]!r}. Leave it out, or use: {known}.")
        return _GENERAL

    def _create(
        self, parent: Agent, args: SpawnArguments, named: NamedAgent, model: Model
    ) -> Agent:
        if self._spawned >= self._max_spawns:
            raise LimitReached("The agent budget is spent. Do the rest of the work yourself.")
        if parent.node.depth >= MAX_DEPTH:
            raise LimitReached(f"Agents nest {MAX_DEPTH} deep at most. Do this work yourself.")
        # A model knows an MCP tool by its legal name only.
        known = {name.replace(":", "_").replace("/", "_"): name for name in parent.tools()}
        wanted = {known.get(name, name) for name in args.tools}
        if unknown := wanted - parent.tools().keys():
            raise BadArguments(
                f"A child can only have tools of yours, and {', '.join(sorted(unknown))} is not "
                f"among them: {', '.join(known)}."
            )

        def tools() -> Mapping[str, Tool]:
            offered = {n: tool for n, tool in parent.tools().items() if n in wanted or not wanted}
            return {name: tool for name, tool in offered.items() if named.may_use(name)}

        self._spawned += 1
        node = Node(f"agent-{self._spawned}", parent.node.id, parent.node.depth + 1, args.label)
        root = self._agents[ROOT.id]
        instructions = [*root.instructions, prompt("subagent"), named.prompt, args.system_prompt]
        history = History(model.info.context_window)
        turns = parent.max_turns or _CHILD_TURNS
        turns, self._kinds[node.id] = min(turns, named.max_turns or turns), named.name
        return Agent(parent.services, node, history, model, tools, instructions, turns)

    @staticmethod
    async def _run(child: Agent, task: str) -> tuple[str, str]:
        emit = child.services.dispatcher.emit
        try:
            await emit(Draft.of(UserInput(1, task), child.node, 1))
            return await child.run(), ""
        except Exception as error:
            failure, turn = explain(error), child.history.turn
            await emit(Draft.of(RequestFailed(failure, turn, outcome_of(error)), child.node, turn))
            return "", failure

    @asynccontextmanager
    async def _waiting(self, parent: Agent) -> AsyncIterator[None]:
        if slot := self._slots.get(parent.node.id):
            async with slot.lent():
                yield
        else:
            yield

    def _budget(self) -> str:
        left = max(self._max_spawns - self._spawned, 0)
        return f"\n\nagent budget: {self._spawned}/{self._max_spawns} used ({left} remaining)"
