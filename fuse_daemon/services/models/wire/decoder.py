"""What the three decoders share: limits, streamed text, and the verdict on a finished reply."""

import math
from abc import ABC, abstractmethod
from contextlib import suppress
from enum import Enum, auto
from typing import Any

from msgspec.structs import replace

from fuse_daemon.core.events import Json
from fuse_daemon.services.models.base import AssistantMessage, Reply, ToolCall
from fuse_daemon.services.models.facts import Usage
from fuse_daemon.services.models.wire.arguments import (
    CUT_SHORT,
    MAX_CALLS,
    RawCall,
    nested_too_deeply,
    read_arguments,
)
from fuse_daemon.services.models.wire.failures import BadReply, Failure, ThinkingOnly, refused
from fuse_daemon.services.models.wire.names import WireNames

BYTES_PER_TOKEN = 4
# Far less than a stream may carry, as what is kept is copied into events, the store and requests.
_MAX_CHARACTERS = 4 << 20
_EMPTY_ATTEMPTS = 3
_WRONG_SHAPE = (AttributeError, LookupError, TypeError, RecursionError)


class Ending(Enum):
    COMPLETE = auto()
    TRUNCATED = auto()
    PAUSED = auto()
    REFUSED = auto()
    ABORTED = auto()


class StreamedText:
    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._taken = 0
        self._half_character = ""

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def add(self, text: str) -> None:
        # A server that counts in UTF-16 can split an emoji between two chunks.
        text = self._half_character + text
        self._half_character = text[-1:] if "\ud800" <= text[-1:] <= "\udbff" else ""
        if text := text.removesuffix(self._half_character):
            self._pieces.append(whole_characters(text))

    def start_paragraph(self) -> None:
        if self._pieces and not self._pieces[-1].endswith("\n\n"):
            self._pieces.append("\n\n")

    def take_new(self) -> str:
        new, self._taken = self._pieces[self._taken :], len(self._pieces)
        return "".join(new)

    def whole(self) -> str:
        return "".join(self._pieces)


class ReplyDecoder(ABC):
    """Reads the chunks of one reply. Whatever they hold, it gives a reply or raises Failure."""

    def __init__(self, names: WireNames) -> None:
        self.text, self.thinking = StreamedText(), StreamedText()
        # None until the server has said how the reply ends.
        self.ending: Ending | None = None
        # Nothing more is expected, not even the usage.
        self.closed = False
        self._names = names
        self._reason = ""
        self._usage: Json = {}
        self._characters = 0

    @property
    def has_output(self) -> bool:
        """Whether any text, thinking or arguments have arrived."""
        return self._characters > 0

    def add(self, chunk: Json) -> None:
        try:
            self._add(chunk)
        except _WRONG_SHAPE:
            raise _wrong_shape() from None

    def end_of_stream(self) -> None:
        """The server marked the end of the stream, or sent one whole JSON object."""
        self.closed = True

    def note_cost(self, cost: str | None) -> None:
        """For a cost that comes outside the chunks, which may then correct it."""
        self._usage["cost"] = cost

    def usage(self) -> Usage:
        """As far as the server has reported it."""
        usage = self._usage
        cost = amount(usage, "cost")
        if usage.get("is_byok"):
            # With the user's own provider key, OpenRouter's `cost` is only its fee.
            cost += amount(usage, "cost_details", "upstream_inference_cost")
        # LiteLLM reports 0 for a model whose price it does not know.
        return replace(self._tokens(usage), cost=cost or None)

    def finish(self, model_id: str, request_size: int) -> Reply:
        if self.ending is None:
            raise BadReply("closed the stream before the reply was whole", cut=True)
        if self.ending is Ending.REFUSED:
            raise refused(self._reason)
        if self.ending is Ending.ABORTED:
            raise BadReply("aborted the reply", self._reason)
        try:
            raw_calls, state = self._calls_and_state()
            calls = self._read_calls(raw_calls)
        except _WRONG_SHAPE:
            raise _wrong_shape() from None
        if nested_too_deeply([state, *(call.provider_state for call in calls)]):
            raise Failure("sent JSON that is nested too deeply", attempts=1)
        text, thinking, usage = self.text.whole(), self.thinking.whole().strip(), self.usage()
        truncated, paused = self.ending is Ending.TRUNCATED, self.ending is Ending.PAUSED
        if not (text.strip() or calls or paused):
            if truncated:
                fix = "Raise the model's `max_tokens`, or lower its `effort`."
                raise ThinkingOnly(
                    "used up the output limit before it answered", fix=fix, attempts=1
                )
            raise BadReply("sent an empty reply", attempts=_EMPTY_ATTEMPTS)
        return Reply(
            AssistantMessage(text, calls, model_id, _storable(state)),
            # Without an estimate, a server that reports no usage would escape every limit.
            usage.input or request_size // BYTES_PER_TOKEN,
            usage.output or math.ceil(self._characters / BYTES_PER_TOKEN),
            usage.cost,
            truncated,
            cached_tokens=usage.cached,
            cache_write_tokens=usage.cache_write,
            thinking=thinking,
            paused=paused,
        )

    def _read_calls(self, raw_calls: list[RawCall]) -> tuple[ToolCall, ...]:
        if len(raw_calls) > MAX_CALLS:
            raise Failure(f"sent over {MAX_CALLS} tool calls in one reply", attempts=1)
        calls, names = [], self._names
        for raw in raw_calls:
            text = raw.arguments.strip()
            if not raw.name and not text:
                continue
            args, malformed = read_arguments(text or "{}")
            if not raw.name:
                args, malformed = {}, "the call names no tool"
            elif self.ending is Ending.TRUNCATED and not text and raw is raw_calls[-1]:
                malformed = CUT_SHORT
            name = names.tools.from_wire(raw.name.encode(errors="replace").decode() or "unnamed")
            args = names.arguments.from_wire(args)
            calls.append(ToolCall(names.ids.claim(raw.id), name, args, malformed, raw.state))
        return tuple(calls)

    def _note_usage(self, usage: Json | None) -> None:
        self._usage |= {key: value for key, value in (usage or {}).items() if value}

    def _count(self, *pieces: object) -> None:
        self._characters += sum(len(str(piece)) for piece in pieces if piece)
        if self._characters > _MAX_CHARACTERS:
            fix = "Lower `max_tokens`, or check the server."
            raise Failure("wrote over 4 million characters in one reply", fix=fix, attempts=1)

    @abstractmethod
    def _add(self, chunk: Json) -> None: ...

    @abstractmethod
    def _calls_and_state(self) -> tuple[list[RawCall], Json]:
        """The state is what must go back to the model with the reply."""

    @abstractmethod
    def _tokens(self, usage: Json) -> Usage: ...


def amount(value: Any, *path: str) -> float:
    """The number at that path, or 0 if there is no sensible one."""
    with suppress(LookupError, TypeError, ValueError, OverflowError):
        for key in path:
            value = value[key]
        if 0 < float(value) < 1e12:
            return float(value)
    return 0


def whole_characters(text: str) -> str:
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _storable(value: Any) -> Any:
    if isinstance(value, dict):
        return {whole_characters(key): _storable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_storable, value)]
    return whole_characters(value) if isinstance(value, str) else value


def _wrong_shape() -> Failure:
    fix = "Check the model's `api` and the URL."
    return Failure("sent JSON that is not a model's reply", fix=fix, attempts=2)
