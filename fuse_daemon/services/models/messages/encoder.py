"""Encodes a request in the Messages format."""

import re
from collections.abc import Sequence, Set
from itertools import groupby
from typing import ClassVar

from fuse_daemon.core.events import Json
from fuse_daemon.services.models.base import (
    AssistantMessage,
    Message,
    Request,
    ToolSpec,
    UserMessage,
)
from fuse_daemon.services.models.messages.decoder import BLOCKS
from fuse_daemon.services.models.wire.encoder import (
    CACHE_MARKER,
    CLAUDE,
    EMPTY,
    EncodedMessage,
    RequestEncoder,
    to_bytes,
    with_cache_marker,
)

# Models up to 4.5 take a budget of tokens for thinking. Later ones refuse it, and take an effort.
_TAKES_BUDGET = re.compile(r"claude-3|(?:opus|sonnet|haiku)-4\b(?![-.](?:[6-9]|1[0-9])\b)")
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 32768}
_LARGEST_BUDGET = 65536


class MessagesEncoder(RequestEncoder):
    optional_fields: ClassVar = {
        "effort": r"effort|output_config",
        "thinking": r"adaptive|thinking\.(?:type|enabled|disabled|display)|\bthinking: "
        r"|not support (?:extended )?thinking|Expected `thinking`",
    }
    limits_tools = False

    def _is_signed(self, state: Json) -> bool:
        return BLOCKS in state

    def _tool(self, spec: ToolSpec) -> Json:
        return {"name": spec.name, "description": spec.description, "input_schema": spec.parameters}

    def _settings(
        self, request: Request, encoded: Sequence[EncodedMessage], limit: int, left_out: Set[str]
    ) -> tuple[Json, set[str]]:
        model, effort = self._profile.id, self._profile.effort
        thinking: Json = {}
        config: Json = {}
        if effort == "none":
            thinking = {"type": "disabled"}
        elif _TAKES_BUDGET.search(model):
            # The budget is a part of the output limit, and the answer needs the rest.
            budget = min(_BUDGETS.get(effort, _LARGEST_BUDGET), limit * 3 // 4)
            if effort and budget >= _BUDGETS["minimal"] and _may_think(request, encoded):
                thinking = {"type": "enabled", "budget_tokens": budget}
        elif effort or CLAUDE.search(model):
            thinking = {"type": "adaptive", "display": "summarized"}
            config = {"effort": effort.replace("minimal", "low")} if effort else {}
        optional = {"thinking": ("thinking", thinking), "effort": ("output_config", config)}
        used = {name: pair for name, pair in optional.items() if pair[1] and name not in left_out}
        return {"max_tokens": limit, **dict(used.values())}, set(used)

    def _conversation(self, request: Request, encoded: Sequence[EncodedMessage]) -> bytes:
        pairs = zip(request.messages, encoded, strict=True)
        turns = [
            (is_reply, [piece for _, made in group for piece in made.pieces])
            for is_reply, group in groupby(pairs, lambda p: isinstance(p[0], AssistantMessage))
        ]
        # A request without tools, such as a summary, is not followed by a longer one.
        if request.tools:
            # The cache looks back only 20 blocks, so the end of the last request is marked too.
            for blocks in [blocks for is_reply, blocks in turns if not is_reply][-2:]:
                blocks[-1] = with_cache_marker(blocks[-1])
        messages = b",".join(
            b'{"role":"%s","content":[%s]}'
            % (b"assistant" if is_reply else b"user", b",".join(all_))
            for is_reply, all_ in turns
        )
        system = to_bytes([_text(request.system) | CACHE_MARKER])
        return b'%s"messages":[%s]' % (
            b'"system":%s,' % system if request.system else b"",
            messages,
        )

    def _message(self, message: Message, state: Json) -> EncodedMessage:
        if isinstance(message, AssistantMessage):
            blocks = self._reply_blocks(message, state.get(BLOCKS))
            return EncodedMessage(tuple(map(to_bytes, blocks)), has_thinking=BLOCKS in state)
        blocks = [_text(message.content), *map(_image, message.images)]
        if not isinstance(message, UserMessage):
            result: Json = {
                "type": "tool_result",
                "tool_use_id": self._names.ids.to_wire(message.call_id),
                "content": blocks if message.images else blocks[0]["text"],
            }
            blocks = [result | ({"is_error": True} if message.is_error else {})]
        return EncodedMessage(tuple(map(to_bytes, blocks)))

    def _reply_blocks(self, message: AssistantMessage, original: list[Json] | None) -> list[Json]:
        calls = [
            {"type": "tool_use", "id": call_id, "name": name, "input": args}
            for call_id, name, args in self._calls(message)
        ]
        if original:
            return [calls.pop(0) if block["type"] == "tool_use" else block for block in original]
        return [_text(message.content), *calls] if message.content.strip() or not calls else calls


def _may_think(request: Request, encoded: Sequence[EncodedMessage]) -> bool:
    """With a budget, thinking cannot start in the middle of the work on a user's message."""
    allowed = True
    for message, made in zip(reversed(request.messages), reversed(encoded), strict=True):
        if isinstance(message, AssistantMessage):
            if not message.tool_calls:
                break
            if made.has_thinking:
                return True
            allowed = False
    return allowed


def _text(text: str) -> Json:
    return {"type": "text", "text": text if text.strip() else EMPTY}


def _image(url: str) -> Json:
    head, _, data = url.partition(",")
    media_type = head.removeprefix("data:").partition(";")[0]
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
