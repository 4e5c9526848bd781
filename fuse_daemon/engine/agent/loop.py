"""The agent loop: call the model, run its tools, and go on until it answers."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import count
from typing import Protocol

import anyio
from msgspec import Struct

from fuse_daemon.core.errors import LimitReached, TurnLimitReached, first_leaf
from fuse_daemon.core.events import Draft, Node
from fuse_daemon.core.payloads import (
    ModelCallStart,
    Notice,
    Payload,
    RepetitionDetected,
    TurnEnd,
    TurnStart,
    UserInput,
)
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.engine.agent.compaction import NoSummary, compact
from fuse_daemon.engine.agent.dispatch import Dispatcher
from fuse_daemon.engine.agent.history import History, estimate_tokens, reply_event
from fuse_daemon.engine.agent.prompt import system_prompt
from fuse_daemon.engine.agent.streaming import DeltaPublisher, SummaryProgress
from fuse_daemon.engine.tool import Tool
from fuse_daemon.services.models.base import (
    ContextOverflow,
    Model,
    Reply,
    Request,
    ToolCall,
    ToolSpec,
)
from fuse_proto.tools import traits_of

_REPEATS = 3
# For a tool whose calls repeat in ordinary use.
_EXPECTED_REPEATS = 100
_COMPACT_AT = 0.9


class TokenUsage(Protocol):
    """The tokens that the whole loop has used, subagents included."""

    total_tokens: int


class AgentServices(Struct, frozen=True):
    """What all the agents of one loop share."""

    dispatcher: Dispatcher
    secrets: Secrets
    spending: TokenUsage
    max_tokens: int | None
    disabled: Callable[[str], bool]


async def _no_input() -> bool:
    return False


class Agent(Struct):
    services: AgentServices
    node: Node
    history: History
    model: Model
    tools: Callable[[], Mapping[str, Tool]]
    instructions: Sequence[str]
    max_turns: int | None
    # Logs whatever the user has sent meanwhile, and says whether there was any.
    take_input: Callable[[], Awaitable[bool]] = _no_input
    _overhead: tuple[object, int] = (None, 0)
    _compact_at: float = _COMPACT_AT

    async def run(self) -> str:
        """Returns the final answer. A limit or a failed model call raises a FuseError."""
        dispatcher = self.services.dispatcher
        recent: list[str] = []
        for turns in count():
            self._check_limits(turns)
            reply, unlogged = await self._step()
            calls, turn = reply.message.tool_calls, self.history.turn
            if calls:
                expected = all(traits_of(call.name).repeats for call in calls)
                limit = _EXPECTED_REPEATS if expected else _REPEATS
                recent = [*recent[1 - limit :], _signature(calls)]
                if recent.count(recent[-1]) == limit:
                    await dispatcher.emit(*unlogged)
                    await self._trip(calls, limit)
            end = Draft.of(TurnEnd(turn), self.node, turn)
            await dispatcher.run_between(unlogged, calls, self.tools(), end)
            if await self.take_input():
                recent = []
                continue
            answer = None if calls or reply.paused else reply.message.content
            if objection := await dispatcher.calls.review_turn(self.node, answer):
                recent = []
                again = UserInput(turn + 1, objection, by="fuse")
                await dispatcher.emit(Draft.of(again, self.node, turn + 1))
            elif answer is not None:
                break
        if reply.truncated:
            text = "The answer was cut short by the output limit. Raise max_tokens to get it whole."
            await self._emit(Notice(text))
        return reply.message.content

    async def compact(self, room: int | None = None, keep: int = 0) -> bool:
        headers = self.services.dispatcher.headers(self.node.id, "")
        progress = SummaryProgress(self.services.dispatcher.emit, self.node, self.history.turn)
        room = room or self._room()
        summary = await compact(self.history, self.model, room, keep, headers, progress)
        if summary:
            self._compact_at = _COMPACT_AT
            await self._emit(summary)
        return summary is not None

    def _check_limits(self, turns: int) -> None:
        if self.max_turns and turns >= self.max_turns:
            raise TurnLimitReached(
                f"Stopped after {turns} turns with no final answer. "
                "Raise max_turns, or go on with `fuse --continue`."
            )
        cap, spent = self.services.max_tokens, self.services.spending.total_tokens
        if cap and spent >= cap:
            raise LimitReached(
                f"This conversation has used {spent} tokens, and throughput.session_tokens is "
                f"{cap}. Raise it, or start a new conversation."
            )

    async def _trip(self, calls: Sequence[ToolCall], times: int) -> None:
        reason = f"the model made the same {calls[0].name} call {times} times in a row"
        await self._emit(RepetitionDetected(self.history.turn, reason))
        raise LimitReached(f"Stopped: {reason}. Rephrase the task, or try a stronger model.")

    async def _step(self) -> tuple[Reply, list[Draft]]:
        """The reply, and its events, which the caller must log."""
        self.history.context_window = self.model.info.context_window
        room = self._room()
        if self.history.estimated_tokens > room * self._compact_at:
            try:
                await self.compact(room, keep=room // 5)
            except NoSummary as error:
                if self.history.estimated_tokens > room:
                    raise
                # The conversation still fits, so the work goes on until it does not.
                self._compact_at = 1
                await self._emit(Notice(str(error)))
        turn = self.history.turn + 1
        try:
            return await self._query(turn, Draft.of(TurnStart(turn), self.node, turn))
        except ContextOverflow:
            held = self.history.estimated_tokens
            await self.compact(min(room, max(held, 4096)), keep=held // 5)
            return await self._query(turn)

    async def _query(self, turn: int, *opening: Draft) -> tuple[Reply, list[Draft]]:
        dispatcher, model = self.services.dispatcher, self.model
        info, messages = model.info, list(self.history.messages)
        start = ModelCallStart(info.alias, len(messages))
        await dispatcher.emit(*opening, Draft.of(start, self.node, turn))
        left = info.context_window - self._overhead_tokens() - self.history.estimated_tokens
        request = Request(
            self._system(),
            messages,
            self.specs(),
            # Some servers refuse a request whose output limit does not fit the window.
            max_tokens=max(left, 256) if left < info.max_tokens else None,
            headers=dispatcher.headers(self.node.id, ""),
        )
        streamer = DeltaPublisher(dispatcher.emit, self.services.secrets, self.node, turn)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(streamer.publish)
                reply = await model.complete(request, streamer)
                tasks.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise first_leaf(group) from None
        end = Draft.of(reply_event(reply, info.alias), self.node, turn)
        return reply, [*streamer.rest(), end]

    def _system(self) -> str:
        sections = [*self.instructions, *(tool.guidance() for tool in self._offered())]
        return self.services.secrets.redact(system_prompt(self.model.info, sections))

    def specs(self) -> list[ToolSpec]:
        return [tool.spec for tool in self._offered()]

    def _offered(self) -> list[Tool]:
        return [
            tool
            for name, tool in self.tools().items()
            if tool.offered_to(self.node)
            and tool.suits(self.model.info)
            and (tool.traits.essential or not self.model.info.minimal)
            and not self.services.disabled(name)
        ]

    def _overhead_tokens(self) -> int:
        """Estimates the tokens of the system prompt and the tool schemas."""
        key = (self.model, len(self.tools()))
        if self._overhead[0] != key:
            schemas = json.dumps([(s.name, s.description, s.parameters) for s in self.specs()])
            self._overhead = key, estimate_tokens(self._system() + schemas)
        return max(self._overhead[1], self.history.uncounted_tokens)

    def _room(self) -> int:
        window = self.model.info.context_window
        output = min(self.model.info.max_tokens, window // 5)
        return max(window - output - self._overhead_tokens(), window // 8)

    async def _emit(self, data: Payload) -> None:
        await self.services.dispatcher.emit(Draft.of(data, self.node, self.history.turn))


def _signature(calls: Sequence[ToolCall]) -> str:
    return json.dumps([(call.name, call.args) for call in calls], sort_keys=True)
