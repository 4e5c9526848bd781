"""Encodes a request in the Responses format. The provider is asked to store nothing."""

from collections.abc import Sequence, Set
from typing import ClassVar

from fuse_daemon.core.events import Json
from fuse_daemon.services.models.base import (
    AssistantMessage,
    Message,
    Request,
    ToolSpec,
    UserMessage,
)
from fuse_daemon.services.models.responses.decoder import ITEMS
from fuse_daemon.services.models.wire.encoder import (
    EMPTY,
    EncodedMessage,
    RequestEncoder,
    cache_key,
    compact_json,
    to_bytes,
)

_SMALLEST_OUTPUT_LIMIT = 16


class ResponsesEncoder(RequestEncoder):
    optional_fields: ClassVar = {
        "effort": r"reasoning[_. ]?effort",
        # OpenAI gives summaries only to organizations that it has verified.
        "summary": r"reasoning[_. ]summar|parameter\W+reasoning\W",
        "include": r"""["']include\b|encrypted content is not supported""",
        "prompt_cache_key": "prompt_cache_key",
    }

    def _tool(self, spec: ToolSpec) -> Json:
        fields = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
        # In strict mode, which is the default, the model must fill in every optional argument.
        return {"type": "function", **fields, "strict": False}

    def _settings(
        self, request: Request, encoded: Sequence[EncodedMessage], limit: int, left_out: Set[str]
    ) -> tuple[Json, set[str]]:
        optional: Json = {"prompt_cache_key": cache_key(encoded)}
        if self._profile.effort:
            optional["effort"] = self._profile.effort
        if self._profile.facts.reasons is not False:
            optional |= {"summary": "auto", "include": ["reasoning.encrypted_content"]}
        used = {name: value for name, value in optional.items() if name not in left_out}
        settings = {"max_output_tokens": max(limit, _SMALLEST_OUTPUT_LIMIT), "store": False, **used}
        if reasoning := {
            name: settings.pop(name) for name in ("effort", "summary") if name in used
        }:
            settings["reasoning"] = reasoning
        return settings, set(used)

    def _conversation(self, request: Request, encoded: Sequence[EncodedMessage]) -> bytes:
        system = b'"instructions":%s,' % to_bytes(request.system) if request.system else b""
        return b'%s"input":[%s]' % (system, b",".join(p for made in encoded for p in made.pieces))

    def _message(self, message: Message, state: Json) -> EncodedMessage:
        if isinstance(message, AssistantMessage):
            return EncodedMessage(tuple(map(to_bytes, self._reply_items(message, state))))
        text = message.content or EMPTY
        parts = [{"type": "input_text", "text": text}]
        parts += [{"type": "input_image", "image_url": u, "detail": "auto"} for u in message.images]
        item: Json = {"type": "message", "role": "user", "content": parts}
        if not isinstance(message, UserMessage):
            item = {
                "type": "function_call_output",
                "call_id": self._names.ids.to_wire(message.call_id),
                "output": parts if message.images else text,
            }
        return EncodedMessage((to_bytes(item),))

    def _reply_items(self, message: AssistantMessage, state: Json) -> list[Json]:
        calls = [
            {"type": "function_call", "call_id": id_, "name": name, "arguments": compact_json(args)}
            for id_, name, args in self._calls(message)
        ]
        items = state.get(ITEMS)
        if not items:
            said = {"type": "message", "role": "assistant", "content": message.content or EMPTY}
            return [said, *calls] if message.content.strip() or not calls else calls
        items = [item | calls.pop(0) if item["type"] == "function_call" else item for item in items]
        # Reasoning that came as a bare id was not stored, so OpenAI would answer 404. The other
        # items then go without their ids, which would point to it.
        if all(map(_is_replayable, items)):
            return items
        return [_without_id(item) for item in items if item["type"] != "reasoning"]


def _is_replayable(item: Json) -> bool:
    return item["type"] != "reasoning" or bool(item.get("encrypted_content") or item.get("content"))


def _without_id(item: Json) -> Json:
    if item["type"] != "message":
        return {key: value for key, value in item.items() if key != "id"}
    text = "".join(part.get("text") or "" for part in item.get("content") or ())
    phase = {"phase": item["phase"]} if "phase" in item else {}
    return {"type": "message", "role": "assistant", "content": text or EMPTY} | phase
