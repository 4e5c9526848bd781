"""What a feature adds to a loop. `compose` builds the parts; the runtime drives them."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from fuse_daemon.core.events import Event, Json, Node
from fuse_daemon.engine.tool import Tool

Operation = Callable[[Json], Awaitable[Json]]


class LoopExtension:
    """Every method is optional. Building a part starts nothing and imports nothing heavy."""

    def tools(self) -> Sequence[Tool]:
        """Read before each model call, so the list may change."""
        return ()

    async def instructions(self) -> str:
        """Text for the system prompt. Read once when a loop opens."""
        return ""

    def operations(self) -> Mapping[str, Operation]:
        """Methods of the local protocol, such as `loop.diff`, that this part answers."""
        return {}

    def observe(self, event: Event) -> None:
        """Each event of the loop but `model.delta`; on a resume, the earlier ones first."""

    async def begin_request(self) -> None:
        """Before the model sees a new user input. A FuseError ends the request."""

    async def expand_input(self, text: str) -> str:
        """What the model gets for what the user typed: a slash call becomes its skill."""
        return text

    async def before_change(self) -> None:
        """Before each allowed call of a tool that may change the workspace."""

    async def critique(self, answer: str, node: Node) -> str:
        """Why the model should repair its final answer, or nothing."""
        return ""

    async def annotate(self, answer: str, node: Node) -> str:
        """The final answer as the reader gets it."""
        return answer

    async def end_request(self) -> None:
        """After the answer, an error or an interrupt. Shielded from cancellation."""

    async def busy(self) -> bool:
        """Whether a background job lives, which keeps a parked loop awake."""
        return False

    async def aclose(self) -> None:
        """Ends every process and connection. Shielded from cancellation."""
