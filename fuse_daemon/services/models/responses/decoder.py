"""Builds a reply from the events of a Responses stream, or from one whole response."""

import json

from fuse_daemon.core.events import Json
from fuse_daemon.services.models.facts import Usage
from fuse_daemon.services.models.wire.arguments import RawCall
from fuse_daemon.services.models.wire.decoder import Ending, ReplyDecoder, StreamedText, amount
from fuse_daemon.services.models.wire.failures import stream_error
from fuse_daemon.services.models.wire.names import WireNames

# The key in `provider_state` for a reply's items, in their order. A call's item holds only its
# type and id, as the message has the rest.
ITEMS = "output_items"
_INCOMPLETE = {"max_output_tokens": Ending.TRUNCATED, "content_filter": Ending.REFUSED}


class ResponsesDecoder(ReplyDecoder):
    def __init__(self, names: WireNames) -> None:
        super().__init__(names)
        self._items: list[Json] = []
        self._calls_begun = 0
        self._refusal = ""

    def _add(self, chunk: Json) -> None:
        match chunk.get("type"):
            case "response.output_text.delta":
                self._count(chunk["delta"])
                self.text.add(chunk["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._count(chunk["delta"])
                self.thinking.add(chunk["delta"])
            case "response.reasoning_summary_part.added":
                self.thinking.start_paragraph()
            case "response.refusal.delta":
                self._count(chunk["delta"])
                self._refusal += chunk["delta"]
            case "response.output_item.added":
                self._calls_begun += chunk["item"]["type"] == "function_call"
                if chunk["item"]["type"] == "message":
                    self.text.start_paragraph()
            case "response.output_item.done":
                self._count(chunk["item"])
                self._items.append(chunk["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._end({"status": chunk["type"].removeprefix("response.")} | chunk["response"])
            case "error":
                raise stream_error(chunk)
            case None if "output" in chunk:
                self._end(chunk)
            case None if "choices" in chunk:
                raise TypeError

    def _end(self, response: Json) -> None:
        self._note_usage(response.get("usage"))
        if response.get("error"):
            raise stream_error(response["error"])
        # Some servers list the items only here, and others only as each is done.
        if len(output := response.get("output") or []) > len(self._items):
            self._count(*output[len(self._items) :])
            self._items = output
        self._catch_up(self.thinking, "reasoning", ("summary", "content"), "\n\n")
        self._catch_up(self.text, "message", ("content",), "")
        status = response.get("status") or "completed"
        self._reason = str((response.get("incomplete_details") or {}).get("reason") or status)
        self.ending = _INCOMPLETE.get(self._reason, Ending.ABORTED)
        # A call that began and never ended is lost, and the rest must not pass for the whole.
        if (
            status.startswith("complete")
            and len(self._of_type("function_call")) >= self._calls_begun
        ):
            self.ending = Ending.COMPLETE
        parts = [part for item in self._of_type("message") for part in item.get("content") or ()]
        refusals = [str(part.get("refusal")) for part in parts if part.get("type") == "refusal"]
        if refusals or self._refusal:
            self.ending, self._reason = Ending.REFUSED, "".join(refusals) or self._refusal
        self.closed = True

    def _of_type(self, kind: str) -> list[Json]:
        return [item for item in self._items if item["type"] == kind]

    def _catch_up(self, shown: StreamedText, kind: str, keys: tuple[str, ...], glue: str) -> None:
        """Takes the text from the items if no delta brought it."""
        if shown:
            return
        for item in self._of_type(kind):
            parts = [part for key in keys for part in item.get(key) or ()]
            if text := glue.join(part.get("text") or "" for part in parts):
                shown.start_paragraph()
                shown.add(text)

    def _calls_and_state(self) -> tuple[list[RawCall], Json]:
        calls, items = [], []
        for item in self._items:
            if item["type"] == "function_call":
                arguments = item.get("arguments") or ""
                arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
                calls.append(
                    RawCall(str(item.get("call_id") or ""), item["name"] or "?", arguments)
                )
                item = {"type": "function_call", "id": item.get("id")}
            # OpenAI refuses a null `status`, which some gateways add.
            is_known = item["type"] in ("function_call", "reasoning", "message")
            items.append({k: v for k, v in item.items() if v is not None or not is_known})
        # OpenAI refuses reasoning without the item that followed it.
        while items and items[-1]["type"] == "reasoning":
            items.pop()
        is_plain = all(
            i["type"] in ("message", "function_call") and "phase" not in i for i in items
        )
        return calls, {} if is_plain else {ITEMS: items}

    def _tokens(self, usage: Json) -> Usage:
        counts = (
            amount(usage, "input_tokens"),
            amount(usage, "output_tokens"),
            amount(usage, "input_tokens_details", "cached_tokens"),
            amount(usage, "input_tokens_details", "cache_write_tokens"),
        )
        return Usage(*map(int, counts))
