"""Runs hooks at each point of a loop's life."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import anyio

from fuse_daemon.core.config.foreign.hooks import Hook
from fuse_daemon.core.errors import Forbidden, FuseError
from fuse_daemon.core.events import Event, Json, Node
from fuse_daemon.core.payloads import ContextSummarized, LoopFinished, ModelCallStart
from fuse_daemon.core.setup_items import SetupItem, faulty
from fuse_daemon.engine.extension import CallAdvice, LoopExtension, ToolUse
from fuse_daemon.engine.tool import ToolResult
from fuse_daemon.features.hooks.active import ActiveHooks
from fuse_daemon.features.hooks.calls import ToolHooks
from fuse_daemon.features.hooks.runner import HookRunner
from fuse_daemon.features.hooks.tool_forms import matches_some_tool
from fuse_daemon.services.trust.watch import TrustWatch

MAX_SEND_BACKS = 8
# A closing loop holds up its client.
END_SECONDS = 10


class Hooks(LoopExtension):
    def __init__(self, runner: HookRunner, own: list[Hook], trust: TrustWatch) -> None:
        self._context, self._trust = runner.context, trust
        self._own, self._kinds = own, runner.agents.kinds
        self._hooks = ActiveHooks(runner, own, trust)
        self._tools = ToolHooks(runner.context, self._hooks)
        self._sent_back: Counter[str] = Counter()
        # Why SessionStart is due: `startup`, `resume` or `compact`. A wake from sleep is no reason.
        self._start = "startup"
        self._has_worked = False
        self._workspace = runner.workspace
        self._shared: set[Path] = set()
        self._share_scripts()

    async def inventory(self) -> list[SetupItem]:
        await self._refresh()
        return settings_inventory(self._own, self._trust)

    def observe(self, event: Event) -> None:
        if event.depth == 0 and event.kind == ModelCallStart.kind and self._start != "compact":
            self._start = ""
        elif event.depth == 0 and event.kind == ContextSummarized.kind:
            self._start = "compact"
        elif event.kind == LoopFinished.kind and self._start != "startup":
            self._start = "resume"

    async def begin_request(self) -> None:
        self._has_worked = True
        self._sent_back.clear()
        self._hooks.halts.clear()
        await self._refresh()

    async def expand_input(self, text: str) -> str:
        # Here too, as a new approval may bring a hook for this very input.
        await self._refresh()
        return text

    def holds_input(self, typed: str) -> bool:
        starts = self._start and self._hooks.of("SessionStart", self._start)
        return bool(starts or self._hooks.of("UserPromptSubmit"))

    async def prepare_input(self, typed: str, content: str) -> str:
        await self._start_session()
        for hook in self._hooks.of("UserPromptSubmit"):
            answer = await self._hooks.run(hook, {"prompt": typed})
            if reason := answer.block or answer.halt:
                self._hooks.halts.clear()
                raise Forbidden(f"The hook at {hook.source} blocked this message: {reason}")
        return content

    async def before_call(self, use: ToolUse) -> CallAdvice:
        return await self._tools.before(use)

    async def after_call(self, use: ToolUse, result: ToolResult) -> None:
        await self._tools.after(use, result)

    async def review_turn(self, node: Node, answer: str | None) -> str:
        if answer is None and not node.depth and self._start == "compact":
            await self._start_session()
        reasons = [] if answer is None else await self._reasons_to_go_on(node, answer)
        if halt := self._hooks.halts.pop(node.id, ""):
            if answer is None:
                raise Forbidden(halt)
            await self._context.notice(halt)
            return ""
        if not reasons:
            return ""
        text = "\n\n".join(reasons)
        # Once, as the objection may be to the answer. Failing tests would use up every try.
        if self._sent_back[node.id] and self._context.read_only():
            await self._context.notice(
                "A stop hook still objects. The agent is not sent back again, as it can change "
                "nothing in mode plan."
            )
            return ""
        if self._sent_back[node.id] == MAX_SEND_BACKS:
            await self._context.notice(
                f"A stop hook has sent the agent back {MAX_SEND_BACKS} times and still objects, "
                f"so the work is not finished: {text[:1000]}"
            )
            return ""
        self._sent_back[node.id] += 1
        await self._context.notice(f"A stop hook sent the agent back to work: {text[:300]}")
        return f"A stop hook says that the work is not finished:\n{text}"

    async def aclose(self) -> None:
        with suppress(FuseError), anyio.move_on_after(END_SECONDS):
            for hook in self._hooks.of("SessionEnd", "other") if self._has_worked else ():
                await self._hooks.run(hook, {"reason": "other"})

    async def _refresh(self) -> None:
        for warning in await self._trust.refresh():
            await self._context.notice(warning)
        self._share_scripts()

    def _share_scripts(self) -> None:
        new = {*self._hooks.personal_scripts()} - self._shared
        self._workspace.share_read_only(sorted(new))
        self._shared |= new

    async def _start_session(self) -> None:
        source, self._start = self._start, ""
        for hook in self._hooks.of("SessionStart", source) if source else ():
            if complaint := (await self._hooks.run(hook, {"source": source})).block:
                await self._context.notice(f"SessionStart hook: {complaint}")

    async def _reasons_to_go_on(self, node: Node, answer: str) -> list[str]:
        again = bool(self._sent_back[node.id])
        facts: Json = {"stop_hook_active": again, "last_assistant_message": answer}
        hooks = self._hooks.of("Stop")
        if node.depth:
            kind = self._kinds.get(node.id, "")
            hooks = self._hooks.of("SubagentStop", kind)
            facts |= {"agent_id": node.id, "agent_type": kind}
        answers = [await self._hooks.run(hook, facts, node) for hook in hooks]
        return [each.block for each in answers if each.block]


def settings_inventory(own: list[Hook], trust: TrustWatch) -> list[SetupItem]:
    """The user's `own` hooks, and the rules, hooks and servers of the settings files."""
    items = [SetupItem("hook", "loaded", hook.source, hook.title) for hook in own]
    hooks = own
    if status := trust.status:
        items, hooks = [*items, *status.items(), *status.found.items], own + status.found.hooks
    idle = (hook for hook in hooks if "ToolUse" in hook.event and not matches_some_tool(hook))
    detail = "its matcher names no tool of fuse, so it never runs."
    return items + [faulty("hook", hook.source, detail, hook.title) for hook in idle]
