"""Joins streamed fragments into tool calls. Servers get `index`, `id` and `name` wrong."""

import json

from msgspec import Struct, field

from fuse_daemon.core.events import Json
from fuse_daemon.services.models.base import ToolCall
from fuse_daemon.services.models.chat.failures import Failure
from fuse_daemon.services.models.chat.names import CallIds, ToolNames

MAX_CALLS = 256
MAX_ARGUMENT_DEPTH = 64
_STATE_FIELDS = ("provider_specific_fields", "extra_content")
_CUT_SHORT = "the arguments are not valid JSON; they may have been cut short by the output limit"


class _Draft(Struct):
    index: object
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    state: Json = field(default_factory=dict)

    def is_whole(self) -> bool:
        if not self.pieces or not self.pieces[-1].rstrip().endswith("}"):
            return False
        return not _read_arguments("".join(self.pieces))[1]

    def is_continued_by(self, call_id: str, name: str, piece: str) -> bool:
        new_id = bool(call_id and self.id and call_id != self.id)
        if name and self.name:
            # Some servers repeat the name in each fragment.
            repeated_call = piece.lstrip().startswith("{") or not (piece or call_id)
            return name == self.name and not new_id and not (repeated_call and self.is_whole())
        # Others give each fragment an id of its own.
        return not new_id or (not name and bool(piece) and not self.is_whole())


class CallAssembler:
    def __init__(self) -> None:
        self._drafts: list[_Draft] = []

    def add(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        call_id, name = str(fragment.get("id") or "").strip(), (function.get("name") or "").strip()
        piece = function.get("arguments")
        if not isinstance(piece, str):
            piece = "" if piece is None else json.dumps(piece)
        draft = self._find(fragment.get("index"), call_id, bool(piece and not name))
        if draft is None or not draft.is_continued_by(call_id, name, piece):
            if len(self._drafts) == MAX_CALLS:
                raise Failure(f"sent over {MAX_CALLS} tool calls in one reply", attempts=1)
            self._drafts.append(draft := _Draft(fragment.get("index")))
        draft.id, draft.name = draft.id or call_id, draft.name or name
        if piece:
            draft.pieces.append(piece)
        draft.state |= {key: fragment[key] for key in _STATE_FIELDS if fragment.get(key)}

    def _find(self, index: object, call_id: str, only_arguments: bool) -> _Draft | None:
        same_index = [draft for draft in self._drafts if index in (None, draft.index)]
        same_id = [draft for draft in same_index if call_id and draft.id == call_id]
        if found := same_id or same_index:
            return found[-1]
        if only_arguments and self._drafts and not self._drafts[-1].is_whole():
            return self._drafts[-1]
        return None

    def finish(self, names: ToolNames, ids: CallIds, truncated: bool) -> tuple[ToolCall, ...]:
        calls = []
        for draft in self._drafts:
            text = "".join(draft.pieces).strip()
            if not draft.name and not text:
                continue
            args, malformed = _read_arguments(text or "{}")
            if not draft.name:
                args, malformed = {}, "the call names no tool"
            elif truncated and not text and draft is self._drafts[-1]:
                malformed = _CUT_SHORT
            name = names.from_wire(draft.name.encode(errors="replace").decode() or "unnamed")
            calls.append(ToolCall(ids.claim(draft.id), name, args, malformed, draft.state))
        return tuple(calls)


def _read_arguments(text: str) -> tuple[Json, str]:
    """The arguments, or why there are none. A repaired guess could be a different command."""
    try:
        args = json.loads(text)
    except (ValueError, RecursionError):
        return {}, _CUT_SHORT
    if args is None:
        return {}, ""
    if not isinstance(args, dict):
        return {}, "the arguments must be a JSON object"
    if nested_too_deeply(args):
        return {}, f"the arguments are nested over {MAX_ARGUMENT_DEPTH} levels deep"
    try:
        json.dumps(args, ensure_ascii=False, allow_nan=False).encode()
    except ValueError:
        return {}, "the arguments hold half a Unicode character, or a number that is not finite"
    return args, ""


def nested_too_deeply(value: object) -> bool:
    level = [value]
    for _ in range(MAX_ARGUMENT_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = [v for c in containers for v in (c.values() if isinstance(c, dict) else c)]
    return True
