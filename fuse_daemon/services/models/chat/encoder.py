"""Encodes a request in the chat-completions format.

Each request of a conversation begins with the bytes of the one before, up to the end of its last
message, so that providers' prompt caches hit. A message is encoded once.
"""

import json
import re
from collections.abc import Iterator, Sequence, Set
from weakref import WeakKeyDictionary

from fuse_daemon.core.events import Json
from fuse_daemon.services.models.base import (
    AssistantMessage,
    Message,
    ModelInfo,
    Request,
    ToolMessage,
    ToolSpec,
    UserMessage,
)
from fuse_daemon.services.models.chat.failures import Unsupported
from fuse_daemon.services.models.chat.names import CallIds, ToolNames

# These models cache a prompt only up to a marker. The others do it unasked.
_NEEDS_CACHE_MARKERS = re.compile(r"claude|anthropic|sonnet|opus|haiku", re.I)
_CACHE_MARKER = {"cache_control": {"type": "ephemeral"}}
# Some providers refuse a message without text.
_EMPTY = "(empty)"
_json = json.JSONEncoder(separators=(",", ":")).encode


def _encode(value: object) -> bytes:
    return _json(value).encode()


class RequestEncoder:
    def __init__(self, info: ModelInfo, names: ToolNames, ids: CallIds) -> None:
        self._info, self._names, self._ids = info, names, ids
        self._marks_cache = bool(_NEEDS_CACHE_MARKERS.search(info.id))
        self._encoded: WeakKeyDictionary[Message, bytes] = WeakKeyDictionary()
        self._tools: tuple[Sequence[ToolSpec], bytes] = (), b""

    def encode(self, request: Request, unsupported: Set[Unsupported]) -> bytes:
        head: Json = {"model": self._info.id, "stream": True}
        if Unsupported.STREAM_OPTIONS not in unsupported:
            head["stream_options"] = {"include_usage": True}
        if request.tools != self._tools[0]:
            listed = [self._tool(tool) for tool in request.tools]
            self._tools = request.tools, b',"tools":%s' % _encode(listed) if listed else b""
        messages = [*self._system(request.system)]
        messages += self._messages(request.messages, Unsupported.IMAGES not in unsupported)
        # A request without tools, such as a summary, is not followed by a longer one.
        if self._marks_cache and request.tools and request.messages:
            messages[-1] = b"%s,%s" % (messages[-1][:-1], _encode(_CACHE_MARKER)[1:])
        limit = min(request.max_tokens or self._info.max_tokens, self._info.max_tokens)
        renamed = Unsupported.MAX_TOKENS in unsupported
        tail = {"max_completion_tokens" if renamed else "max_tokens": limit}
        parts = (_encode(head)[:-1], self._tools[1], b',"messages":[', b",".join(messages), b"],")
        return b"".join((*parts, _encode(tail)[1:]))

    def _tool(self, tool: ToolSpec) -> Json:
        function = {
            "name": self._names.to_wire(tool.name),
            "description": tool.description,
            "parameters": {"type": "object", "properties": {}} | tool.parameters,
        }
        return {"type": "function", "function": function}

    def _system(self, text: str) -> Iterator[bytes]:
        if text:
            marked = [{"type": "text", "text": text} | _CACHE_MARKER]
            yield _encode({"role": "system", "content": marked if self._marks_cache else text})

    def _messages(self, messages: Sequence[Message], with_images: bool) -> Iterator[bytes]:
        # Only a user message can hold images, and none may come between the results of one reply.
        images: list[str] = []
        for message in messages:
            if isinstance(message, ToolMessage):
                if with_images:
                    images += message.images
            elif images:
                yield _image_message(images)
                images = []
            encoded = self._encoded.get(message)
            if encoded is None:
                encoded = self._encoded[message] = _encode(self._message(message))
            yield encoded
        if images:
            yield _image_message(images)

    def _message(self, message: Message) -> Json:
        if isinstance(message, AssistantMessage):
            return self._assistant(message)
        content = message.content or _EMPTY
        if isinstance(message, UserMessage):
            return {"role": "user", "content": content}
        call_id = self._ids.to_wire(message.call_id)
        return {"role": "tool", "tool_call_id": call_id, "content": content}

    def _assistant(self, message: AssistantMessage) -> Json:
        own = message.model_id == self._info.id
        encoded: Json = {"role": "assistant", "content": message.content}
        if not message.content.strip():
            encoded["content"] = None if message.tool_calls else _EMPTY
        for call in message.tool_calls:
            self._ids.note(call.id, foreign=bool(message.model_id) and not own)
            function = {"name": self._names.to_wire(call.name), "arguments": _json(call.args)}
            wire = {"id": self._ids.to_wire(call.id), "type": "function", "function": function}
            encoded.setdefault("tool_calls", []).append(wire | (call.provider_state if own else {}))
        return encoded | (message.provider_state if own else {})


def _image_message(images: Sequence[str]) -> bytes:
    content: list[Json] = [{"type": "text", "text": "Images from the tool results above:"}]
    content += [{"type": "image_url", "image_url": {"url": url}} for url in images]
    return _encode({"role": "user", "content": content})
