"""Builds a reply from the events of a Messages stream, or from one whole message."""

import json

from msgspec import Struct, field

from fuse_daemon.core.events import Json
from fuse_daemon.services.models.facts import Usage
from fuse_daemon.services.models.wire.arguments import RawCall, read_arguments
from fuse_daemon.services.models.wire.decoder import Ending, ReplyDecoder, amount
from fuse_daemon.services.models.wire.failures import Failure
from fuse_daemon.services.models.wire.names import WireNames

# The key in `provider_state` for a reply's blocks, in their order. A call's block holds only its
# type, as the message has the rest.
BLOCKS = "content_blocks"
_ENDINGS = {
    "end_turn": Ending.COMPLETE,
    "tool_use": Ending.COMPLETE,
    "stop_sequence": Ending.COMPLETE,
    "max_tokens": Ending.TRUNCATED,
    "model_context_window_exceeded": Ending.TRUNCATED,
    "pause_turn": Ending.PAUSED,
    "compaction": Ending.PAUSED,
    "refusal": Ending.REFUSED,
}
# The field that each kind of delta extends.
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
    "compaction_delta": "content",
}


class _OpenBlock(Struct):
    start: Json
    pieces: dict[str, list[str]] = field(default_factory=dict)

    def whole(self) -> Json:
        added = {k: (self.start.get(k) or "") + "".join(v) for k, v in self.pieces.items()}
        return self.start | added


class MessagesDecoder(ReplyDecoder):
    def __init__(self, names: WireNames) -> None:
        super().__init__(names)
        self._blocks: dict[int, _OpenBlock] = {}

    def _add(self, chunk: Json) -> None:
        match chunk.get("type"):
            case "message":
                self._add_message(chunk)
            case "message_start":
                self._add_message(chunk["message"])
            case "content_block_start":
                self._start_block(chunk["index"], chunk["content_block"])
            case "content_block_delta":
                self._extend_block(self._blocks[chunk["index"]], chunk["delta"])
            case "message_delta":
                self._note_usage(chunk.get("usage"))
                self._note_ending(chunk["delta"])
            case "message_stop":
                self.closed = True
            case None if "choices" in chunk:
                raise TypeError

    def _add_message(self, message: Json) -> None:
        for index, block in enumerate(message.get("content") or ()):
            self._start_block(index, block)
        self._note_usage(message.get("usage"))
        self._note_ending(message)

    def _start_block(self, index: int, block: Json) -> None:
        if index in self._blocks:
            # To replace the block would lose a part of the reply.
            raise Failure("started a block of its reply twice")
        self._count(block)
        self._blocks[index] = _OpenBlock(block)
        if block["type"] == "thinking":
            self.thinking.start_paragraph()
            self.thinking.add(block.get("thinking") or "")
        elif block["type"] == "text":
            self.text.add(block.get("text") or "")

    def _extend_block(self, block: _OpenBlock, delta: Json) -> None:
        if name := _DELTA_FIELDS.get(delta["type"]):
            piece = delta[name] or ""
            self._count(piece)
            block.pieces.setdefault(name, []).append(piece)
            if name in ("text", "thinking"):
                (self.text if name == "text" else self.thinking).add(piece)
        elif delta["type"] == "citations_delta":
            self._count(delta["citation"])
            block.start["citations"] = [*(block.start.get("citations") or ()), delta["citation"]]

    def _note_ending(self, fields: Json) -> None:
        if reason := fields.get("stop_reason"):
            # A reason that is new to us is not taken for success.
            self.ending = _ENDINGS.get(reason, Ending.ABORTED)
            details = fields.get("stop_details") or {}
            self._reason = str(details.get("explanation") or details.get("category") or reason)

    def _calls_and_state(self) -> tuple[list[RawCall], Json]:
        calls, blocks = [], []
        for block in (open_block.whole() for open_block in self._blocks.values()):
            streamed = block.pop("partial_json", "")
            if block["type"] == "tool_use":
                arguments = streamed or (json.dumps(block["input"]) if block.get("input") else "")
                calls.append(RawCall(str(block.get("id") or ""), block["name"] or "?", arguments))
                block = {"type": "tool_use"}
            elif streamed:
                block["input"] = read_arguments(streamed)[0]
            # Anthropic refuses blank text, and thinking that was cut off before its signature.
            blank = block["type"] == "text" and not block.get("text", "").strip()
            unsigned = block["type"] == "thinking" and self.ending is Ending.TRUNCATED
            if not blank and not (unsigned and not block.get("signature")):
                blocks.append({key: value for key, value in block.items() if value is not None})
        is_plain = all(block["type"] in ("text", "tool_use") for block in blocks)
        return calls, {} if is_plain else {BLOCKS: blocks}

    def _tokens(self, usage: Json) -> Usage:
        cached = int(amount(usage, "cache_read_input_tokens"))
        stored = int(amount(usage, "cache_creation_input_tokens"))
        # Anthropic's `input_tokens` leaves out both.
        read = int(amount(usage, "input_tokens")) + cached + stored
        return Usage(read, int(amount(usage, "output_tokens")), cached, stored)
