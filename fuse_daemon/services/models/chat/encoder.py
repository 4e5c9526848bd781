"""Encodes a request in the chat-completions format."""

from collections.abc import Iterator, Sequence, Set
from typing import ClassVar

from fuse_daemon.core.events import Json
from fuse_daemon.services.models.base import (
    AssistantMessage,
    Message,
    Request,
    ToolMessage,
    ToolSpec,
    UserMessage,
)
from fuse_daemon.services.models.chat.decoder import THINKING_PART
from fuse_daemon.services.models.wire.encoder import (
    CACHE_MARKER,
    CLAUDE,
    EMPTY,
    EncodedMessage,
    RequestEncoder,
    cache_key,
    compact_json,
    to_bytes,
    with_cache_marker,
)

_STATE_FIELDS = (
    *("reasoning_content", "reasoning", "thinking_blocks", "reasoning_details"),
    *("extra_content", "provider_specific_fields"),
)
_IMAGES_FOLLOW = "Images from the tool results above:"
_ACKNOWLEDGEMENT = to_bytes({"role": "assistant", "content": "OK."})


class ChatEncoder(RequestEncoder):
    optional_fields: ClassVar = {
        "stream_options": "stream_options",
        # The refusal names the field's newer form, which is then sent in its place.
        "max_tokens": "max_completion_tokens",
        "effort": r"reasoning[_. ]effort|does not support thinking",
        "prompt_cache_key": "prompt_cache_key",
        "thinking": r"thinking[_ ]?(?:config|level|is not)|support thinking|include_?thoughts"
        r"|extra_body",
    }

    @property
    def _marks_cache(self) -> bool:
        """Claude caches a prompt only up to a marker. Other models do it unasked."""
        return bool(CLAUDE.search(self._profile.id))

    def _is_signed(self, state: Json) -> bool:
        # Gemini's signatures are not tied to the prompt, and it insists on getting them back.
        details = state.get("reasoning_details") or ()
        return bool(state.get("thinking_blocks")) or any(
            (form := str(detail.get("format"))).startswith("anthropic")
            or (detail.get("signature") and not form.startswith("google"))
            for detail in details
        )

    def _tool(self, spec: ToolSpec) -> Json:
        fields = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
        return {"type": "function", "function": fields}

    def _settings(
        self, request: Request, encoded: Sequence[EncodedMessage], limit: int, left_out: Set[str]
    ) -> tuple[Json, set[str]]:
        provider, effort = self._profile.provider, self._profile.effort
        optional: dict[str, Json] = {
            "max_tokens": {"max_tokens": limit},
            "stream_options": {"stream_options": {"include_usage": True}},
        }
        if provider.takes_thinking_config and "thinking" not in left_out and effort != "none":
            # Google refuses `reasoning_effort` beside this, so the effort goes inside.
            level: Json = {"thinking_level": effort} if effort else {}
            config = {"include_thoughts": True, **level}
            optional["thinking"] = {"extra_body": {"google": {"thinking_config": config}}}
        elif effort:
            nested = {"reasoning": {"effort": effort}}
            optional["effort"] = nested if provider.nests_effort else {"reasoning_effort": effort}
        if provider.takes_cache_key:
            optional["prompt_cache_key"] = {"prompt_cache_key": cache_key(encoded)}
        settings = {"max_completion_tokens": limit} if "max_tokens" in left_out else {}
        for name, fields in optional.items():
            settings |= {} if name in left_out else fields
        return settings, optional.keys() - left_out

    def _conversation(self, request: Request, encoded: Sequence[EncodedMessage]) -> bytes:
        pieces = [*self._in_order(request.messages, encoded)]
        # A request without tools, such as a summary, is not followed by a longer one.
        if self._marks_cache and request.tools and pieces:
            last = pieces[-1]
            in_parts = last.endswith(b"}]}") and not last.startswith(b'{"role":"assistant"')
            pieces[-1] = (
                with_cache_marker(last[:-2]) + b"]}" if in_parts else with_cache_marker(last)
            )
        if request.system:
            marked = [_text(request.system) | CACHE_MARKER]
            content = marked if self._marks_cache else request.system
            pieces.insert(0, to_bytes({"role": "system", "content": content}))
        return b'"messages":[%s]' % b",".join(pieces)

    def _in_order(
        self, messages: Sequence[Message], encoded: Sequence[EncodedMessage]
    ) -> Iterator[bytes]:
        # Only a user message can hold images, and none may come between the results of one reply.
        images: list[bytes] = []
        for message, made, following in zip(messages, encoded, [*messages[1:], None], strict=False):
            yield from made.pieces
            images += made.deferred
            if not isinstance(message, ToolMessage) or isinstance(following, ToolMessage):
                continue
            user_is_next = images or isinstance(following, UserMessage)
            if user_is_next and self._profile.provider.needs_reply_after_results:
                yield _ACKNOWLEDGEMENT
            if images:
                parts = b",".join([to_bytes(_text(_IMAGES_FOLLOW)), *images])
                yield b'{"role":"user","content":[%s]}' % parts
                images = []

    def _message(self, message: Message, state: Json) -> EncodedMessage:
        if isinstance(message, AssistantMessage):
            return EncodedMessage((to_bytes(self._assistant(message, state)),))
        text = message.content or EMPTY
        images = [{"type": "image_url", "image_url": {"url": url}} for url in message.images]
        # A message that can get a cache marker has parts from the start, so its form never changes.
        if isinstance(message, UserMessage):
            content = [_text(text), *images] if images or self._marks_cache else text
            return EncodedMessage((to_bytes({"role": "user", "content": content}),))
        in_parts = self._marks_cache and self._profile.provider.marks_result_parts
        result = {
            "role": "tool",
            "tool_call_id": self._names.ids.to_wire(message.call_id),
            "content": [_text(text)] if in_parts else text,
        }
        return EncodedMessage((to_bytes(result),), tuple(map(to_bytes, images)))

    def _assistant(self, message: AssistantMessage, state: Json) -> Json:
        provider, own = self._profile.provider, message.model_id == self._profile.id
        encoded: Json = {"role": "assistant", "content": message.content}
        if not message.content.strip():
            encoded["content"] = None if message.tool_calls else EMPTY
        if thinking := state.get(THINKING_PART):
            said = [_text(encoded["content"])] if encoded["content"] else []
            encoded["content"] = [{"type": "thinking", "thinking": [_text(thinking)]}, *said]
        calls = [
            {"id": id_, "type": "function"}
            | {"function": {"name": name, "arguments": compact_json(args)}}
            | (call.provider_state if own else {})
            for call, (id_, name, args) in zip(
                message.tool_calls, self._calls(message), strict=True
            )
        ]
        if calls:
            defaults = {k: v for k, v in provider.call_defaults.items() if k not in calls[0]}
            encoded["tool_calls"] = [calls[0] | defaults, *calls[1:]]
        kept = {key: state[key] for key in _STATE_FIELDS if key in state}
        return (
            encoded | kept | {k: v for k, v in provider.reply_defaults.items() if not kept.get(k)}
        )


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
