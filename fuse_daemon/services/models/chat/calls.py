"""Joins streamed fragments into tool calls. Servers get `index`, `id` and `name` wrong."""

import json

from msgspec import Struct, field

from fuse_daemon.core.events import Json
from fuse_daemon.services.models.wire.arguments import MAX_CALLS, RawCall, read_arguments
from fuse_daemon.services.models.wire.failures import Failure

_STATE_FIELDS = ("provider_specific_fields", "extra_content")


class _PartialCall(Struct):
    index: object
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    state: Json = field(default_factory=dict)

    def is_whole(self) -> bool:
        if not self.pieces or not self.pieces[-1].rstrip().endswith("}"):
            return False
        return not read_arguments("".join(self.pieces))[1]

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
        self._drafts: list[_PartialCall] = []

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
            self._drafts.append(draft := _PartialCall(fragment.get("index")))
        draft.id, draft.name = draft.id or call_id, draft.name or name
        if piece:
            draft.pieces.append(piece)
        draft.state |= {key: fragment[key] for key in _STATE_FIELDS if fragment.get(key)}

    def _find(self, index: object, call_id: str, only_arguments: bool) -> _PartialCall | None:
        same_index = [draft for draft in self._drafts if index in (None, draft.index)]
        same_id = [draft for draft in same_index if call_id and draft.id == call_id]
        if found := same_id or same_index:
            return found[-1]
        if only_arguments and self._drafts and not self._drafts[-1].is_whole():
            return self._drafts[-1]
        return None

    def finish(self) -> list[RawCall]:
        return [RawCall(d.id, d.name, "".join(d.pieces), d.state) for d in self._drafts]
