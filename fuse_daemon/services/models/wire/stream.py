"""Splits a reply's bytes into JSON chunks. The result is the same however the bytes arrive.

A library that follows the standard for server-sent events would not be safe here. Some servers
report a failure on an `error:` line or as bare JSON. The standard says to skip such lines, so a
reply that broke off would pass for a whole one.
"""

import codecs
import json
from collections.abc import Iterator

from fuse_daemon.core.events import Json
from fuse_daemon.services.models.wire.failures import Failure, stream_error

MAX_REPLY_BYTES = 64 << 20
MAX_EVENT_BYTES = 8 << 20


class ChunkReader:
    """Reads server-sent events, or the one JSON object of a server that does not stream."""

    def __init__(self) -> None:
        self.done = False
        self._total = 0
        self._line = bytearray()
        self._after_carriage_return = False
        self._data = bytearray()
        self._event = b""
        self._streams: bool | None = None

    def feed(self, data: bytes) -> Iterator[Json]:
        self._total += len(data)
        _check_size(self._total, MAX_REPLY_BYTES, "a reply")
        for piece in data.splitlines(keepends=True):
            split_crlf = self._after_carriage_return and piece == b"\n"
            self._after_carriage_return = piece.endswith(b"\r")
            if self.done or split_crlf:
                continue
            self._line += piece
            _check_size(len(self._line) + len(self._data), MAX_EVENT_BYTES, "an event")
            if piece.endswith((b"\n", b"\r")):
                yield from self._end_line()

    def close(self) -> Iterator[Json]:
        if not self.done:
            yield from self._end_line()
            if self._streams is False and not self._data.startswith(b"{"):
                fix = "Check that the URL is that of the API, which usually ends in /v1."
                raise Failure("sent a page, not a model's reply", fix=fix, attempts=1)
            yield from self._end_event(is_last=True)
            self.done = self.done or self._streams is False

    def _end_line(self) -> Iterator[Json]:
        line = bytes(self._line).removeprefix(codecs.BOM_UTF8).strip()
        self._line.clear()
        if self._streams is None and line:
            self._streams = not line.startswith((b"{", b"<"))
        if not self._streams:
            self._data += line
            return
        field, _, value = line.partition(b":")
        value = value.lstrip()
        if not line:
            yield from self._end_event()
        elif field == b"event":
            self._event = value
        elif field == b"error":
            raise stream_error(_parse(value) or value.decode(errors="replace"))
        elif line.startswith(b"{") and "error" in (bare := _parse(line) or {}):
            raise stream_error(bare["error"])
        elif field == b"data":
            yield from self._add_data(value)

    def _add_data(self, value: bytes) -> Iterator[Json]:
        if value == b"[DONE]":
            yield from self._end_event()
            self.done = True
        elif not self._data and (chunk := _parse(value)) is not None:
            # Some servers leave out the blank line between events.
            yield self._checked(chunk)
        elif self._data or value.startswith(b"{") or self._event == b"error":
            self._data += value

    def _end_event(self, *, is_last: bool = False) -> Iterator[Json]:
        if data := bytes(self._data):
            self._data.clear()
            chunk = _parse(data)
            if chunk is None and self._event != b"error":
                # To skip it would take a piece out of the middle of a command or a file.
                raise Failure("sent an event that is not valid JSON", cut=is_last)
            yield self._checked(chunk or {"error": data.decode(errors="replace")})
        self._event = b""

    def _checked(self, chunk: Json) -> Json:
        if chunk.get("error") or self._event == b"error":
            raise stream_error(chunk.get("error") or chunk)
        return chunk


def _parse(data: bytes) -> Json | None:
    try:
        value = json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _check_size(size: int, limit: int, what: str) -> None:
    if size > limit:
        fix = "Lower `max_tokens`, or check the server."
        raise Failure(f"sent {what} of over {limit >> 20} MiB", fix=fix, attempts=1)
