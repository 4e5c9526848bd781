"""What the three encoders share.

Each request repeats the messages of the one before, byte for byte, so that prompt caches hit.

Anthropic signs a model's thinking together with all that came before it: the system prompt, the
tools and the earlier messages. It refuses a request in which any of that has changed. So a reply
with signed thinking is stored with a digest of its request, and the thinking goes back only while
that digest still matches. This covers every cause of a change, and survives a restart.
"""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from typing import ClassVar
from weakref import WeakKeyDictionary

from msgspec import Struct
from msgspec.structs import replace

from fuse_daemon.core.events import Json
from fuse_daemon.services.models.base import AssistantMessage, Message, Request, ToolSpec
from fuse_daemon.services.models.facts import ModelFacts
from fuse_daemon.services.models.providers import ModelProvider
from fuse_daemon.services.models.wire.names import WireNames
from fuse_daemon.services.models.wire.tools import ToolOffer, offer_tools

# Some providers refuse a message without text.
EMPTY = "(empty)"
CACHE_MARKER = {"cache_control": {"type": "ephemeral"}}
CLAUDE = re.compile(r"claude|anthropic|sonnet|opus|haiku", re.I)
_BINDING = "bound_to"
# OpenAI's limit, which most servers share. Anthropic has none.
_MAX_TOOLS = 128
compact_json = json.JSONEncoder(separators=(",", ":")).encode


class ModelProfile(Struct, frozen=True):
    """All that an encoder knows about its model."""

    id: str
    max_tokens: int
    provider: ModelProvider = ModelProvider()
    facts: ModelFacts = ModelFacts()
    effort: str = ""
    extra_body: Json = {}


class EncodedMessage(Struct, frozen=True):
    # JSON objects: messages, content blocks or input items, as the API has it.
    pieces: tuple[bytes, ...]
    # Pieces that must wait until after the other tool results of the same reply.
    deferred: tuple[bytes, ...] = ()
    has_thinking: bool = False


class EncodedRequest(Struct, frozen=True):
    body: bytes
    # The digest of all that the reply's thinking is bound to.
    prefix: bytes
    tools: ToolOffer
    max_tokens: int
    # The optional fields that it holds.
    fields: Set[str]


class RequestEncoder(ABC):
    # Fields that a request can do without, each with the words of an error that refuses it.
    optional_fields: ClassVar[Mapping[str, str]]
    limits_tools: ClassVar[bool] = True

    def __init__(self, profile: ModelProfile, names: WireNames) -> None:
        self._profile, self._names = profile, names
        self._encoded: WeakKeyDictionary[Message, tuple[bytes, EncodedMessage, bytes]]
        self._encoded = WeakKeyDictionary()
        self._offered: tuple[object, ToolOffer, bytes] | None = None

    def encode(
        self, request: Request, left_out: Set[str] = frozenset(), max_tools: int | None = None
    ) -> EncodedRequest:
        profile = self._profile
        offer, tools = self._tools(request.tools, max_tools)
        prefix = _digest(to_bytes([profile.id, request.system, profile.extra_body]), tools)
        encoded = []
        for message in request.messages:
            known = self._encoded.get(message)
            if known is None or known[0] != prefix:
                made = self._message(message, self._usable_state(message, prefix))
                known = prefix, made, _digest(prefix, *made.pieces, *made.deferred)
                self._encoded[message] = known
            _, made, prefix = known
            encoded.append(made)
        limit = min(request.max_tokens or profile.max_tokens, profile.max_tokens)
        left_out = {*left_out, *profile.provider.refused_fields}
        settings, fields = self._settings(request, encoded, limit, left_out)
        extra = dict(profile.extra_body)
        if added := extra.pop("tools", None):
            tools = b",".join(filter(None, [tools, to_bytes(added)[1:-1]]))
        # The settings come last, as they may change from one request to the next.
        body = b'{"model":%s,"stream":true,%s%s,%s' % (
            to_bytes(profile.id),
            b'"tools":[%s],' % tools if tools else b"",
            self._conversation(request, encoded),
            to_bytes(_merged(settings, extra))[1:],
        )
        return EncodedRequest(body, prefix, offer, limit, fields)

    def bind(self, message: AssistantMessage, sent: EncodedRequest) -> AssistantMessage:
        """Records which request a reply's signed thinking belongs to."""
        state = message.provider_state
        if not self._is_signed(state):
            return message
        return replace(message, provider_state=state | {_BINDING: _binding(sent.prefix, state)})

    def _usable_state(self, message: Message, prefix: bytes) -> Json:
        if not isinstance(message, AssistantMessage) or message.model_id != self._profile.id:
            return {}
        state = {key: value for key, value in message.provider_state.items() if key != _BINDING}
        if self._is_signed(state) and message.provider_state.get(_BINDING) != _binding(
            prefix, state
        ):
            return {}
        return state

    def _tools(self, tools: Sequence[ToolSpec], limit: int | None) -> tuple[ToolOffer, bytes]:
        if self._offered is None or self._offered[0] != (tools, limit):
            usual = self.limits_tools and not CLAUDE.search(self._profile.id)
            offer = offer_tools(tools, self._names, limit or (_MAX_TOOLS if usual else None))
            listed = b",".join(to_bytes(self._tool(spec)) for spec in offer.specs)
            self._offered = (tools, limit), offer, listed
        return self._offered[1:]

    def _calls(self, message: AssistantMessage) -> list[tuple[str, str, Json]]:
        """The id, name and arguments of each call, as they go on the wire."""
        names, foreign = self._names, message.model_id not in ("", self._profile.id)
        for call in message.tool_calls:
            names.ids.note(call.id, foreign=foreign)
        return [
            (names.ids.to_wire(c.id), names.tools.to_wire(c.name), names.arguments.to_wire(c.args))
            for c in message.tool_calls
        ]

    def _is_signed(self, state: Json) -> bool:
        return False

    @abstractmethod
    def _tool(self, spec: ToolSpec) -> Json: ...

    @abstractmethod
    def _message(self, message: Message, state: Json) -> EncodedMessage:
        """`state` is the part of a reply's `provider_state` that may go back."""

    @abstractmethod
    def _conversation(self, request: Request, encoded: Sequence[EncodedMessage]) -> bytes:
        """The JSON members that hold the system prompt and the messages."""

    @abstractmethod
    def _settings(
        self, request: Request, encoded: Sequence[EncodedMessage], limit: int, left_out: Set[str]
    ) -> tuple[Json, set[str]]:
        """The request's other members, and which of `optional_fields` are among them."""


def to_bytes(value: object) -> bytes:
    return compact_json(value).encode()


def with_cache_marker(piece: bytes) -> bytes:
    return b"%s,%s" % (piece[:-1], to_bytes(CACHE_MARKER)[1:])


def cache_key(encoded: Sequence[EncodedMessage]) -> str:
    """The same for each request of a conversation, so that all reach the server that caches it."""
    return _digest(*(encoded[0].pieces if encoded else ())).hex()[:32]


def _digest(*parts: bytes) -> bytes:
    return hashlib.sha256(b"\0".join(parts)).digest()


def _binding(prefix: bytes, state: Json) -> str:
    # It covers the state too, as redacting a secret in the thinking would break its signature.
    return _digest(prefix, json.dumps(state, sort_keys=True).encode()).hex()[:32]


def _merged(fields: Json, extra: Json) -> Json:
    """Objects are merged key by key, and a null removes a field."""
    merged = dict(fields)
    for key, value in extra.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(merged.get(key), dict):
            # An object of another `type` has other fields.
            same_type = value.get("type", merged[key].get("type")) == merged[key].get("type")
            merged[key] = _merged(merged[key], value) if same_type else value
        else:
            merged[key] = value
    return merged
