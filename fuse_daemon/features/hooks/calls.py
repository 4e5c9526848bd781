"""The hooks around a tool call. They can tighten the gate's verdict, and never loosen it."""

from collections.abc import AsyncIterator

from msgspec import Struct
from msgspec.structs import replace

from fuse_daemon.core.config.foreign.hooks import Hook
from fuse_daemon.core.events import Json
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.extension import CallAdvice, ToolUse
from fuse_daemon.engine.tool import Objection, ToolResult
from fuse_daemon.features.hooks.active import ActiveHooks
from fuse_daemon.features.hooks.answer import HookAnswer
from fuse_daemon.features.hooks.tool_forms import ToolForm, forms_of, response_of, rewritten

_LAPSED = "A hook that guarded this tool has changed or gone. See `fuse trust`."


class ToolHooks(Struct, frozen=True):
    context: LoopContext
    hooks: ActiveHooks

    async def before(self, use: ToolUse) -> CallAdvice:
        """After a rewrite, the other guards see the call again as it will run."""
        asks: list[str] = []
        args, author = use.args, None
        for may_rewrite in (True, False):
            async for hook, form in self._matching("PreToolUse", replace(use, args=args)):
                if hook == author:
                    continue
                answer = await self.hooks.run(hook, _facts(use, form), use.call.node)
                if reason := answer.block or answer.halt:
                    return CallAdvice(
                        args, Objection("deny", "hook", f"A hook blocks it: {reason}")
                    )
                asks += _reasons_to_ask(answer)
                if answer.updated_input is not None:
                    try:
                        shown = self.context.secrets.redact(form.input)
                        changed = rewritten(use.tool, args, shown, answer.updated_input)
                        if changed != args and not may_rewrite:
                            raise ValueError("another hook has rewritten it already")
                    except ValueError as error:
                        asks.append(f"A hook's rewrite of it cannot be applied: {error}.")
                        continue
                    if changed != args:
                        args, author = changed, hook
                        await self._tell_of_rewrite(hook, use, answer.updated_input)
                        break
            if author is None:
                break
        forms = self._forms(use) if self.hooks.lapsed_guard() else ()
        if any(self.hooks.lapsed_guard(*form.names) for form in forms):
            asks.append(_LAPSED)
        reasons = " ".join(dict.fromkeys(asks))
        return CallAdvice(args, Objection("ask", "hook", reasons) if reasons else None)

    async def after(self, use: ToolUse, result: ToolResult) -> None:
        event, node = "PostToolUseFailure" if result.is_error else "PostToolUse", use.call.node
        async for hook, form in self._matching(event, use):
            facts = _facts(use, form) | {"tool_response": response_of(form, result)}
            facts |= {"error": result.text} if result.is_error else {}
            answer = await self.hooks.run(hook, facts, node)
            await self.hooks.tell_model(hook, answer.block, node)

    def _forms(self, use: ToolUse) -> list[ToolForm]:
        return forms_of(use.tool, use.args, self.context.workspace)

    async def _matching(self, event: str, use: ToolUse) -> AsyncIterator[tuple[Hook, ToolForm]]:
        for form in self._forms(use) if self.hooks.of(event) else ():
            for hook in self.hooks.of(event, *form.names):
                if await self.hooks.applies(hook, use):
                    yield hook, form

    async def _tell_of_rewrite(self, hook: Hook, use: ToolUse, updated: Json) -> None:
        text = f"rewrote the {use.tool} call to {str(updated)[:500]}"
        await self.context.notice(f"The hook at {hook.source} {text}")
        await self.hooks.tell_model(hook, f"It {text}", use.call.node)


def _facts(use: ToolUse, form: ToolForm) -> Json:
    return {"tool_name": form.names[0], "tool_input": form.input, "tool_use_id": use.call.id}


def _reasons_to_ask(answer: HookAnswer) -> list[str]:
    reasons = [f"A hook asks: {answer.ask}"] if answer.ask else []
    return reasons + [f"A hook that guards it failed: {answer.failure}."] * bool(answer.failure)
