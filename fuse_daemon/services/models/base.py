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


class UnusableReply(ModelError):
    """The model answered, but the reply was refused, filtered, empty or aborted."""


class RefusedReply(UnusableReply):
    cause = "refusal"


class OutputLimitSpent(UnusableReply):
    """The model reached its output limit before it wrote any answer."""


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
    # As `data:` URLs.
    images: tuple[str, ...] = ()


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
    is_error: bool = False


Message = UserMessage | AssistantMessage | ToolMessage


class Request(Struct, frozen=True):
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    # Lowers the model's own limit.
    max_tokens: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    # Whether to wait out a long outage or rate limit.
    patient: bool = True


class Reply(Struct, frozen=True):
    message: AssistantMessage
    # The whole prompt, cached parts included.
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    # The output limit cut the reply short.
    truncated: bool = False
    attempts: int = 1
    # The parts of the prompt that were read from the provider's cache, and written to it.
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    # The model's reasoning, as far as the provider shows it.
    thinking: str = ""
    # The provider broke off a long turn, and goes on when it gets this reply back.
    paused: bool = False


class ModelInfo(Struct, frozen=True):
    alias: str
    id: str
    context_window: int
    max_tokens: int
    system_prefix: str = ""
    # A small model gets a minimal prompt and tool set.
    minimal: bool = False
    # Whether a call's cost is known without the server reporting it.
    priced: bool = False
    # What the user should know before the first call.
    warnings: tuple[str, ...] = ()


class Progress(Protocol):
    async def text(self, delta: str) -> None: ...

    async def thinking(self, delta: str) -> None: ...

    async def notice(self, text: str) -> None:
        """Tells the user something while the call runs, such as that a download has begun."""

    async def retry(self, reason: str, wait_seconds: float, outcome: str) -> None:
        """The attempt failed and will be repeated. Discard the text that it streamed."""


class Model(Protocol):
    @property
    def info(self) -> ModelInfo: ...

    async def complete(self, request: Request, progress: Progress | None = None) -> Reply:
        """Raises ModelError once its retries are spent. Cancelling it ends the call."""
