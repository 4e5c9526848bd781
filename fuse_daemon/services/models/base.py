"""The types of a model call. They are turned into a provider's format only when it is sent."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec import Struct, field

from fuse_daemon.core.errors import FuseError, TimedOut
from fuse_daemon.core.events import Json


class ModelError(FuseError):
    pass


class ModelTimeout(ModelError, TimedOut):
    pass


class ContextOverflow(ModelError):
    pass


class NoModelConfigured(ModelError):
    """Nothing is configured and the default gateway is absent: `fuse init` is the fix."""


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    parameters: Json


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    args: Json
    # Why the arguments could not be read. Such a call has empty `args` and never runs.
    malformed: str = ""
    # Thought signatures and the like, which go back unchanged to the model that sent them.
    provider_state: Json = field(default_factory=dict)


# Messages compare by identity, so that a route can cache each one's encoding.
class UserMessage(Struct, frozen=True, eq=False, weakref=True):
    content: str


class AssistantMessage(Struct, frozen=True, eq=False, weakref=True):
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    model_id: str = ""
    provider_state: Json = field(default_factory=dict)


class ToolMessage(Struct, frozen=True, eq=False, weakref=True):
    call_id: str
    name: str
    content: str
    # As `data:` URLs.
    images: tuple[str, ...] = ()


Message = UserMessage | AssistantMessage | ToolMessage


class Request(Struct, frozen=True):
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    # Lowers the model's own limit.
    max_tokens: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


class Reply(Struct, frozen=True):
    message: AssistantMessage
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    # The output limit cut the reply short.
    truncated: bool = False
    attempts: int = 1


class ModelInfo(Struct, frozen=True):
    alias: str
    id: str
    context_window: int
    max_tokens: int
    system_prefix: str = ""
    # A small model gets a minimal prompt and tool set.
    minimal: bool = False


class Progress(Protocol):
    async def text(self, delta: str) -> None: ...

    async def notice(self, text: str) -> None:
        """Tells the user something while the call runs, such as that a download has begun."""

    async def retry(self, reason: str, wait_seconds: float, outcome: str) -> None:
        """The attempt failed and will be repeated. Discard the text that it streamed."""


class Model(Protocol):
    @property
    def info(self) -> ModelInfo: ...

    async def complete(self, request: Request, progress: Progress | None = None) -> Reply:
        """Raises ModelError once its retries are spent. Cancelling it ends the call."""
