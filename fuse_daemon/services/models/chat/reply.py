"""Builds a reply from the chunks of a chat-completions stream."""

import math
from contextlib import suppress
from typing import Any

from fuse_daemon.core.events import Json
from fuse_daemon.services.models.base import AssistantMessage, Reply
from fuse_daemon.services.models.chat.calls import CallAssembler, nested_too_deeply
from fuse_daemon.services.models.chat.failures import Failure, stream_error
from fuse_daemon.services.models.chat.names import CallIds, ToolNames

_REASONING_TEXTS = ("reasoning_content", "reasoning")
_REASONING_BLOCKS = ("thinking_blocks", "reasoning_details")
_BLOCK_TEXTS = ("thinking", "text", "summary")
_BLOCK_CONTENTS = (*_BLOCK_TEXTS, "data", "signature")
_BYTES_PER_TOKEN = 4
# Far less than a stream may carry, as what is kept is copied into events, the store and requests.
_MAX_CHARACTERS = 4 << 20


class ReplyBuilder:
    def __init__(self) -> None:
        self._finish_reason = ""
        self._text: list[str] = []
        self._half_character = ""
        self._calls = CallAssembler()
        self._reasoning: dict[str, list[str]] = {}
        self._state: Json = {}
        self._usage: Json = {}
        self._has_choice = False
        self._characters = 0

    @property
    def finished(self) -> bool:
        return bool(self._finish_reason)

    def add(self, chunk: Json) -> str:
        """Returns the text that the chunk adds."""
        try:
            self._usage |= {k: v for k, v in (chunk.get("usage") or {}).items() if v}
            return self._add_choice(chunk["choices"][0]) if chunk.get("choices") else ""
        except (AttributeError, LookupError, TypeError, RecursionError):
            raise Failure("sent JSON that is not a chat completion", attempts=2) from None

    def _add_choice(self, choice: Json) -> str:
        self._has_choice = True
        if choice.get("error") or choice.get("finish_reason") == "error":
            raise stream_error(choice.get("error") or "no reason given")
        self._finish_reason = str(choice.get("finish_reason") or self._finish_reason)
        delta = choice.get("delta") or choice.get("message") or {}
        for fragment in delta.get("tool_calls") or ():
            self._count((fragment.get("function") or {}).get("arguments"))
            self._calls.add(fragment)
        self._add_state(delta)
        content = delta.get("content") or delta.get("refusal") or ""
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        self._count(content)
        return self._add_text(content)

    def _count(self, *pieces: object) -> None:
        self._characters += sum(len(str(piece)) for piece in pieces if piece)
        if self._characters > _MAX_CHARACTERS:
            fix = "Lower `max_tokens`, or check the server."
            raise Failure("wrote over 4 million characters in one reply", fix=fix, attempts=1)

    def _add_text(self, text: str) -> str:
        # A server that counts in UTF-16 can split an emoji between two chunks.
        text = self._half_character + text
        self._half_character = text[-1:] if "\ud800" <= text[-1:] <= "\udbff" else ""
        self._text.append(_whole_characters(text.removesuffix(self._half_character)))
        return self._text[-1]

    def _add_state(self, delta: Json) -> None:
        for key in _REASONING_TEXTS:
            if isinstance(delta.get(key), str):
                self._count(delta[key])
                self._reasoning.setdefault(key, []).append(delta[key])
        for key in _REASONING_BLOCKS:
            for block in delta.get(key) or ():
                self._count(*map(block.get, _BLOCK_CONTENTS))
                _merge_block(self._state.setdefault(key, []), block)
        if delta.get("extra_content"):
            self._state["extra_content"] = delta["extra_content"]
        if signatures := (delta.get("provider_specific_fields") or {}).get("thought_signatures"):
            self._state["provider_specific_fields"] = {"thought_signatures": signatures}

    def finish(self, model_id: str, names: ToolNames, ids: CallIds, request_size: int) -> Reply:
        if not self._has_choice:
            raise Failure("sent a reply with nothing in it")
        truncated = self._finish_reason in ("length", "max_tokens")
        text, calls = "".join(self._text), self._calls.finish(names, ids, truncated)
        if self._finish_reason == "content_filter" and not text and not calls:
            raise Failure("withheld the reply (content filter)", fix="Reword it.", attempts=1)
        reasoning = {key: _whole_characters("".join(v)) for key, v in self._reasoning.items()}
        state = reasoning | self._state
        if nested_too_deeply([state, *(call.provider_state for call in calls)]):
            raise Failure("sent JSON that is nested too deeply", attempts=1)
        # Without an estimate, a server that reports no usage would escape every token limit.
        read = _amount(self._usage.get("prompt_tokens")) or request_size / _BYTES_PER_TOKEN
        written = _amount(self._usage.get("completion_tokens")) or (
            len(f"{text}{[call.args for call in calls]}{reasoning}") / _BYTES_PER_TOKEN
        )
        message = AssistantMessage(text, calls, model_id, state)
        return Reply(message, int(read), int(written), _amount(self._usage.get("cost")), truncated)

    def note_cost(self, cost: str | None) -> None:
        """For a cost that comes outside the chunks, which may then correct it."""
        self._usage["cost"] = cost


def _merge_block(blocks: list[Json], block: Json) -> None:
    """A block streams as pieces of text and ends with its signature, which covers the whole."""
    last = blocks[-1] if blocks else {}
    key = next((key for key in _BLOCK_TEXTS if isinstance(last.get(key), str)), None)
    same = all(block.get(field) == last.get(field) for field in ("type", "index"))
    if key is None or not same or last.get("signature"):
        blocks.append(dict(block))
        return
    text = block.get(key) or ""
    # Some versions of LiteLLM send the whole text again with the signature.
    repeated = block.get("signature") and text == last[key]
    last |= {k: v for k, v in block.items() if v} | {key: text if repeated else last[key] + text}


def _whole_characters(text: str) -> str:
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _amount(value: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        if 0 < float(value) < math.inf:
            return float(value)
    return None
