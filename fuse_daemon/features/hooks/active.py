"""The hooks that are in force in a loop, and the run of those that match an event."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from anyio.to_thread import run_sync

from fuse_daemon.core.config.foreign.hooks import Hook
from fuse_daemon.core.context_payloads import ContextAdded
from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.events import ROOT, Draft, Json, Node
from fuse_daemon.engine.extension import ToolUse
from fuse_daemon.engine.gate.gate import JUDGING
from fuse_daemon.features.hooks.answer import HookAnswer
from fuse_daemon.features.hooks.runner import HookRunner
from fuse_daemon.services.trust.watch import TrustWatch
from fuse_policy.types import Call, Layer, Pattern, Settings, Verdict
from fuse_proto.text import one_line

_MAX_IN_BACKGROUND = 16
_CHANGED = "a file that it runs has changed since `fuse trust`, so it was not run"


class ActiveHooks:
    def __init__(self, runner: HookRunner, own: list[Hook], trust: TrustWatch) -> None:
        """`own` are those of the user's config, which need no trust."""
        self._runner, self._context, self._own, self._trust = runner, runner.context, own, trust
        self._told: set[str] = set()
        self._in_background = 0
        # By node: why a hook has ended that agent's work.
        self.halts: dict[str, str] = {}

    def of(self, event: str, *names: str) -> list[Hook]:
        """Without repeats, as the same hook may stand in two files."""
        status = self._trust.status
        hooks = (*self._own, *(status.hooks if status else ()))
        fitting = (hook for hook in hooks if hook.event == event and hook.matches(*names))
        return list({(h.command, h.condition, h.project): h for h in fitting}.values())

    def lapsed_guard(self, *names: str) -> bool:
        """Whether a guard of this tool was approved, and has since been changed or removed."""
        pins = self._trust.status.lapsed if self._trust.status else ()
        return any(pin.guards and Hook(pin.kind, pin.name, "").matches(*names) for pin in pins)

    def personal_scripts(self) -> Iterator[Path]:
        """What the user's own hooks run from outside the workspace."""
        status, home = self._trust.status, self._context.user_home
        for hook in (*self._own, *(status.hooks if status else ())):
            if hook.project is None:
                from fuse_daemon.services.trust.scripts import named_scripts

                for script in named_scripts(hook.command, self._context.workspace, home):
                    if script.is_relative_to(home / ".claude/hooks"):
                        yield home / ".claude/hooks"
                    elif os.path.isfile(script):
                        yield script

    async def applies(self, hook: Hook, use: ToolUse) -> bool:
        """The gate's parser finds the commands that a hook's `if` names."""
        if not hook.condition:
            return True
        from fuse_policy.judge import judge

        settings, place = (
            Settings(disabled=(Pattern(hook.condition),)),
            self._runner.gate.recorder.place,
        )
        work = JUDGING.submit(judge, Call(use.tool, use.args), settings, place)
        decision = await asyncio.wrap_future(work)
        unreadable = decision.layer is Layer.PARSE and decision.verdict is not Verdict.ALLOW
        layers = {decision.layer, *(segment.layer for segment in decision.segments)}
        return unreadable or Layer.DISABLED in layers

    async def run(self, hook: Hook, facts: Json, node: Node = ROOT) -> HookAnswer:
        """It passes on the hook's message and context. The caller acts on the rest."""
        if hook.background:
            await self._start_in_background(hook, facts, node)
            return HookAnswer()
        answer = await self._run_if_unchanged(hook, facts, node)
        if answer.message:
            await self._context.notice(f"{hook.event} hook: {answer.message}")
        await self.tell_model(hook, answer.context, node)
        if answer.halt:
            self.halts[node.id] = f"The {hook.event} hook stopped the work: {answer.halt}"
        return answer

    async def tell_model(self, hook: Hook, text: str, node: Node) -> None:
        if text:
            added = ContextAdded(hook.source, f"From a {hook.event} hook:\n{text}")
            await self._context.emit(Draft.of(added, node))

    async def _run_if_unchanged(self, hook: Hook, facts: Json, node: Node) -> HookAnswer:
        status = self._trust.status
        if hook.project and status and not await run_sync(status.is_unchanged, hook):
            answer = HookAnswer(failure=_CHANGED)
        else:
            answer = await self._runner.run(hook, facts, node)
        if answer.may_not_have_started and hook.project and status:
            from fuse_daemon.services.trust.scripts import script_fault

            places = hook.project, status.found.root, status.found.home
            if fault := await run_sync(script_fault, hook.command, *places):
                answer = HookAnswer(failure=fault)
        if answer.failure:
            await self._tell_once(
                f"The {hook.event} hook at {hook.source} failed: {answer.failure}."
            )
        return answer

    async def _start_in_background(self, hook: Hook, facts: Json, node: Node) -> None:
        async def run() -> None:
            try:
                with suppress(FuseError):
                    await self._run_if_unchanged(hook, facts, node)
            finally:
                self._in_background -= 1

        if self._in_background < _MAX_IN_BACKGROUND:
            self._in_background += 1
            self._context.tasks.start_soon(run)
        else:
            await self._tell_once(f"The hook at {hook.source} was skipped, as too many still run.")

    async def _tell_once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            await self._context.notice(one_line(text))
