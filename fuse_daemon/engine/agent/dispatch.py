"""The only way a tool runs: record the call, check it, pass the gate, run it, record the result."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import groupby
from typing import Protocol

import anyio
from msgspec import Struct
from msgspec.structs import replace

from fuse_daemon.core.errors import explain
from fuse_daemon.core.events import Draft, Emit, Json, Node
from fuse_daemon.core.payloads import ToolCalled
from fuse_daemon.engine.agent.marker_guard import MarkerGuard
from fuse_daemon.engine.changes import NoWayBack, PendingChange
from fuse_daemon.engine.extension import CallAdvice, CallHooks, ChangeHooks, ToolUse, stricter
from fuse_daemon.engine.tool import CallContext, Objection, Ruling, Tool, ToolResult
from fuse_daemon.services.models.base import ToolCall

# (node id, tool call id or "") to the trace context of what that step sends out.
TraceHeaders = Callable[[str, str], Mapping[str, str]]
_MAX_CONCURRENT_CALLS = 256


class Gate(Protocol):
    async def decide(
        self,
        tool: str,
        args: Json,
        call: CallContext,
        *,
        objection: Objection | None = None,
        preview: Callable[[Json], Awaitable[str]] | None = None,
        typed_by_user: bool = False,
        secure: Callable[[], Awaitable[NoWayBack | None]] | None = None,
    ) -> Ruling: ...

    async def conclude(self, ruling: Ruling, outcome: str, seconds: float) -> None: ...


class Dispatcher(Struct, frozen=True):
    gate: Gate
    emit: Emit
    headers: TraceHeaders
    changes: ChangeHooks
    markers: MarkerGuard
    calls: CallHooks = CallHooks()

    async def run_between(
        self,
        before: Sequence[Draft],
        calls: Sequence[ToolCall],
        tools: Mapping[str, Tool],
        end: Draft,
    ) -> None:
        """Logs `before`, runs the calls, and logs `end`, in as few commits as it can."""
        if not calls:
            await self.emit(*before, end)
        elif len(calls) == 1:
            await self.run(calls[0], tools, end.node, end.turn, before=before, after=[end])
        else:
            await self.emit(*before)
            await self._run_all(calls, tools, end.node, end.turn)
            await self.emit(end)

    async def _run_all(
        self, calls: Sequence[ToolCall], tools: Mapping[str, Tool], node: Node, turn: int
    ) -> None:
        """Runs calls in the model's order, as a later one may depend on an earlier one."""

        def concurrent(call: ToolCall) -> bool:
            return call.name in tools and tools[call.name].traits.concurrent

        for together, group in groupby(calls, concurrent):
            batch = list(group)
            if together and 1 < len(batch) <= _MAX_CONCURRENT_CALLS:
                async with anyio.create_task_group() as tasks:
                    for call in batch:
                        tasks.start_soon(self.run, call, tools, node, turn)
            else:
                for call in batch:
                    await self.run(call, tools, node, turn)

    async def run(
        self,
        call: ToolCall,
        tools: Mapping[str, Tool],
        node: Node,
        turn: int,
        typed_by_user: bool = False,
        before: Sequence[Draft] = (),
        after: Sequence[Draft] = (),
        attached: bool = False,
    ) -> ToolResult:
        called = ToolCalled(call.id, call.name, call.args)
        if typed_by_user:
            called = replace(called, by="user", command=call.args["command"])
        elif attached:
            called = replace(called, by="attachment", command=call.args["path"])
        await self.emit(*before, Draft.of(called, node, turn))
        context = CallContext(call.id, node, turn, self.headers(node.id, call.id))
        result = await self._attempt(call, tools, context, typed_by_user)
        await self.emit(Draft.of(result.answering(called), node, turn), *after)
        return result

    async def _attempt(
        self, call: ToolCall, tools: Mapping[str, Tool], context: CallContext, typed_by_user: bool
    ) -> ToolResult:
        tool = tools.get(call.name)
        if tool is None:
            reason = f"there is no tool {call.name!r} here; the tools are {', '.join(tools)}"
            unknown = Objection("deny", "mediation", reason)
            ruling = await self.gate.decide(call.name, call.args, context, objection=unknown)
            return ToolResult(ruling.reason, "error")
        if call.malformed:
            return ToolResult(f"Not run: {call.malformed}", "error")
        try:
            if not typed_by_user:
                tool, call = _as_meant(tool, call, tools)
            args = tool.check(call.args)
            use = ToolUse(call.name, args, context)
            advice = CallAdvice(args) if typed_by_user else await self.calls.before(use)
            if advice.args != args:
                args = tool.check(advice.args)
            objection = None if typed_by_user else self.markers.objection(tool, args)
            objection = stricter(advice.objection, objection or await _objection_of(tool, args))
        except Exception as error:
            return ToolResult(explain(error), "error")

        change, may_change = PendingChange(call.name, args, context), tool.traits.changes_workspace
        ruling = await self.gate.decide(
            call.name,
            args,
            context,
            objection=objection,
            preview=tool.preview,
            typed_by_user=typed_by_user,
            secure=partial(self.changes.secure, change) if may_change else None,
        )
        if not ruling.allowed:
            return ToolResult(ruling.reason, "error")
        result = ToolResult("", "cancelled")
        started = time.monotonic()
        try:
            tracked = may_change and not ruling.only_reads
            async with self.changes.during(change) if tracked else nullcontext():
                result = await tool.run(args, replace(context, human_approved=ruling.by_human))
        except Exception as error:
            result = ToolResult(explain(error), "error")
        finally:
            with anyio.CancelScope(shield=True):
                await self.gate.conclude(ruling, result.outcome, time.monotonic() - started)
        result = self.markers.review(tool, args, result)
        if not typed_by_user:
            await self.calls.after(replace(use, args=args), result)
        return result


def _as_meant(tool: Tool, call: ToolCall, tools: Mapping[str, Tool]) -> tuple[Tool, ToolCall]:
    """Some models send a patch to bash. The gate then judges the patch, and no command runs."""
    for name, other in tools.items():
        if args := other.takes_over(call.name, call.args):
            return other, replace(call, name=name, args=args)
    return tool, call


async def _objection_of(tool: Tool, args: Json) -> Objection | None:
    if tool.objection_blocks(args):
        # It must not hold up the other loops.
        return await anyio.to_thread.run_sync(tool.objection, args)
    return tool.objection(args)
