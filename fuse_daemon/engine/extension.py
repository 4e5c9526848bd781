"""The interface through which a feature adds tools, instructions and hooks to a loop."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext

from msgspec import Struct
from msgspec.structs import replace

from fuse_daemon.core.events import Event, Json, Node
from fuse_daemon.core.setup_items import SetupItem
from fuse_daemon.engine.changes import NoWayBack, PendingChange
from fuse_daemon.engine.tool import CallContext, Objection, Tool, ToolResult

Operation = Callable[[Json], Awaitable[Json]]


class ToolUse(Struct, frozen=True):
    """A call whose arguments have been checked."""

    tool: str
    args: Json
    call: CallContext


class CallAdvice(Struct, frozen=True):
    # The gate judges these, whoever wrote them.
    args: Json
    objection: Objection | None = None


class LoopExtension:
    """Every method is optional. The constructor starts nothing and imports nothing heavy."""

    def tools(self) -> Sequence[Tool]:
        """Returns its tools. It is called before each model call, so the list may change."""
        return ()

    async def instructions(self) -> str:
        """Text for the system prompt, which takes it once when a loop opens."""
        return ""

    async def inventory(self) -> list[SetupItem]:
        """What it has loaded from files, and what it has left out."""
        return []

    def operations(self) -> Mapping[str, Operation]:
        """Returns the socket methods that it answers, such as `loop.jobs`."""
        return {}

    def observe(self, event: Event) -> None:
        """Gets each event of the loop, except streamed text. A resume replays the earlier ones."""

    async def begin_request(self) -> None:
        """Before the model sees a new user input. A FuseError ends the request."""

    async def expand_input(self, text: str) -> str:
        """Turns what the user typed into what the model gets, such as a slash call's text."""
        return text

    def holds_input(self, typed: str) -> bool:
        """Whether the model must not see this input before `prepare_input` has."""
        return False

    async def prepare_input(self, typed: str, content: str) -> str:
        """For held input, within the request, so it may run things. A FuseError drops the input."""
        return content

    async def before_call(self, use: ToolUse) -> CallAdvice:
        """Before the gate, for each call but a command that the user typed."""
        return CallAdvice(use.args)

    async def after_call(self, use: ToolUse, result: ToolResult) -> None:
        """After such a call has run, and before its result is logged."""

    async def review_turn(self, node: Node, answer: str | None) -> str:
        """After each turn. If it gave an answer, returns why the agent must go on, if it must."""
        return ""

    async def before_change(self) -> None:
        """Before each call that may change the workspace, unless the policy denies it."""

    async def secure_change(self, change: PendingChange) -> NoWayBack | None:
        """Next, before the verdict is recorded. Says why the call could not be undone."""
        return None

    def during_change(self, change: PendingChange) -> AbstractAsyncContextManager[None]:
        """Surrounds the run of that call. A FuseError on entering it becomes the call's result."""
        return nullcontext()

    async def critique(self, answer: str, node: Node) -> str:
        """Returns why the model should repair its final answer, or an empty string."""
        return ""

    async def annotate(self, answer: str, node: Node) -> str:
        """Returns the final answer, with any note that the reader should see."""
        return answer

    async def end_request(self) -> None:
        """After the answer, an error or an interrupt. Shielded from cancellation."""

    async def busy(self) -> bool:
        """Whether a background job lives, which keeps a parked loop awake."""
        return False

    def suspend(self) -> None:
        """Before `aclose`, if the loop has not finished and so may go on."""

    async def aclose(self) -> None:
        """Ends every process and connection. Shielded from cancellation."""


class ChangeHooks(Struct, frozen=True):
    """Runs the hooks of all extensions around a call that may change the workspace."""

    extensions: Sequence[LoopExtension]

    async def secure(self, change: PendingChange) -> NoWayBack | None:
        for extension in self.extensions:
            await extension.before_change()
        found = [await extension.secure_change(change) for extension in self.extensions]
        return next(filter(None, found), None)

    @asynccontextmanager
    async def during(self, change: PendingChange) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for extension in self.extensions:
                await stack.enter_async_context(extension.during_change(change))
            yield


class CallHooks(Struct, frozen=True):
    """Runs the hooks of all extensions around each call, and after each turn."""

    extensions: Sequence[LoopExtension] = ()

    async def before(self, use: ToolUse) -> CallAdvice:
        objection = None
        for extension in self.extensions:
            advice = await extension.before_call(use)
            use, objection = replace(use, args=advice.args), stricter(objection, advice.objection)
        return CallAdvice(use.args, objection)

    async def after(self, use: ToolUse, result: ToolResult) -> None:
        for extension in self.extensions:
            await extension.after_call(use, result)

    async def review_turn(self, node: Node, answer: str | None) -> str:
        reasons = [await extension.review_turn(node, answer) for extension in self.extensions]
        return "\n\n".join(filter(None, reasons))


def stricter(first: Objection | None, second: Objection | None) -> Objection | None:
    """Two asks become one that gives both reasons."""
    if first and second and first.verdict == second.verdict == "ask":
        return replace(first, reason=f"{first.reason} {second.reason}")
    found = [each for each in (first, second) if each]
    return max(
        found, key=lambda each: (each.verdict == "deny", each.verdict == "ask"), default=None
    )
