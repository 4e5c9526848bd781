"""Builds a reply from the chunks of a chat-completions stream."""

import re
from typing import Any

from fuse_daemon.core.events import Json
from fuse_daemon.services.models.chat.calls import CallAssembler
from fuse_daemon.services.models.facts import Usage
from fuse_daemon.services.models.wire.arguments import RawCall
from fuse_daemon.services.models.wire.decoder import Ending, ReplyDecoder, amount
from fuse_daemon.services.models.wire.failures import stream_error
from fuse_daemon.services.models.wire.names import WireNames

# Mistral sends its thinking as parts of the content, and wants it back there.
THINKING_PART = "thinking_part"
_REASONING_TEXTS = ("reasoning_content", "reasoning")
_REASONING_BLOCKS = ("thinking_blocks", "reasoning_details")
_BLOCK_TEXTS = ("thinking", "text", "summary")
_BLOCK_CONTENTS = (*_BLOCK_TEXTS, "data", "signature")
# By finish reason. Gateways pass on their providers' own words. Any other reason is a normal end.
_ENDINGS = {
    Ending.REFUSED: re.compile(
        r"content_filter|refusal|sensitive|safety|recitation|prohibited|blocklist|spii|guardrail",
        re.I,
    ),
    Ending.ABORTED: re.compile(
        r"abort|cancel|error|insufficient_system_resource|malformed|unexpected_tool_call", re.I
    ),
    Ending.TRUNCATED: re.compile(r"length|max_(?:output_)?tokens|context_window", re.I),
}


class ChatDecoder(ReplyDecoder):
    def __init__(self, names: WireNames) -> None:
        super().__init__(names)
        self._calls = CallAssembler()
        self._reasoning: dict[str, list[str]] = {}
        self._state: Json = {}
        self._refusal: list[str] = []
        self._in_thought = False

    def end_of_stream(self) -> None:
        # Some servers never name a finish reason.
        super().end_of_stream()
        if self.ending is None:
            self._end("")

    def _add(self, chunk: Json) -> None:
        self._note_usage((chunk.get("x_groq") or {}).get("usage"))
        self._note_usage(chunk.get("usage"))
        if not chunk.get("choices"):
            return
        choice = chunk["choices"][0]
        if choice.get("error"):
            raise stream_error(choice["error"])
        self._note_usage(choice.get("usage"))
        self._add_delta(choice.get("delta") or choice.get("message") or {})
        if reason := choice.get("finish_reason"):
            native = choice.get("native_finish_reason")
            self._end(f"{reason}, {native}" if native and native != reason else str(reason))

    def _end(self, reason: str) -> None:
        if self._refusal:
            self.ending, self._reason = Ending.REFUSED, "".join(self._refusal)
        # A closing chunk that says `stop` does not take back a bad ending.
        elif self.ending in (None, Ending.COMPLETE):
            found = (ending for ending, words in _ENDINGS.items() if words.search(reason))
            self.ending, self._reason = next(found, Ending.COMPLETE), reason.replace("_", " ")

    def _add_delta(self, delta: Json) -> None:
        for fragment in delta.get("tool_calls") or ():
            self._count((fragment.get("function") or {}).get("arguments"))
            self._calls.add(fragment)
        self._add_reasoning(delta)
        extra = delta.get("provider_specific_fields") or {}
        if signatures := extra.get("thought_signatures"):
            self._state["provider_specific_fields"] = {"thought_signatures": signatures}
        is_thought, extra_content = _split_thought_mark(delta.get("extra_content"))
        if extra_content:
            self._state["extra_content"] = extra_content
        if refusal := delta.get("refusal") or extra.get("refusal"):
            self._count(refusal)
            self._refusal.append(str(refusal))
        content = delta.get("content") or ""
        for part in content if isinstance(content, list) else [{"type": "text", "text": content}]:
            if part.get("type") == "text":
                self._count(part["text"])
                self._add_text(part["text"], is_thought)
            elif part.get("type") == "thinking":
                inner = part["thinking"]
                text = (
                    inner if isinstance(inner, str) else "".join(p.get("text", "") for p in inner)
                )
                self._count(text)
                self._reasoning.setdefault(THINKING_PART, []).append(text)
                self.thinking.add(text)

    def _add_text(self, text: str, is_thought: bool) -> None:
        """Gemini's thinking is marked content in a tag, which may close in the answer's chunk."""
        if is_thought:
            thought, closed, text = text.removeprefix("<thought>").partition("</thought>")
            self.thinking.add(thought)
            self._in_thought = not closed
        elif self._in_thought and text:
            text, self._in_thought = text.removeprefix("</thought>"), False
        self.text.add(text)

    def _add_reasoning(self, delta: Json) -> None:
        # Gateways send the same words in several of these fields.
        shown = ""
        for key in _REASONING_TEXTS:
            if isinstance(delta.get(key), str):
                self._count(delta[key])
                self._reasoning.setdefault(key, []).append(delta[key])
                shown = shown or delta[key]
        for key in _REASONING_BLOCKS:
            for block in delta.get(key) or ():
                self._count(*map(block.get, _BLOCK_CONTENTS))
                _merge_block(self._state.setdefault(key, []), block)
                if not self._reasoning:
                    shown += next(filter(None, map(block.get, _BLOCK_TEXTS)), "")
        self.thinking.add(shown)

    def _calls_and_state(self) -> tuple[list[RawCall], Json]:
        reasoning = {key: "".join(pieces) for key, pieces in self._reasoning.items()}
        return self._calls.finish(), reasoning | self._state

    def _tokens(self, usage: Json) -> Usage:
        read = amount(usage, "prompt_tokens")
        # Gemini and xAI count the thinking in the total only.
        rest = amount(usage, "total_tokens") - read if read else 0
        cached = (
            amount(usage, "prompt_tokens_details", "cached_tokens")
            or amount(usage, "cache_read_input_tokens")
            or amount(usage, "prompt_cache_hit_tokens")
            or amount(usage, "cached_tokens")
        )
        stored = amount(usage, "prompt_tokens_details", "cache_write_tokens") or amount(
            usage, "cache_creation_input_tokens"
        )
        return Usage(
            *map(int, (read, max(amount(usage, "completion_tokens"), rest), cached, stored))
        )


def _split_thought_mark(extra: Any) -> tuple[bool, Any]:
    """The mark must not go back with the reply, whose answer would then pass for a thought."""
    match extra:
        case {"google": {"thought": True, **google}, **others}:
            return True, others | ({"google": google} if google else {})
    return False, extra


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
