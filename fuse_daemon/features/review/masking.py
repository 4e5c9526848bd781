"""Keeps secrets out of a review. It hides what only looks like one too, as a review is passed on.

A cut secret no longer looks like one, so mask a text before you shorten it.
"""

import re
from collections.abc import Iterable

from msgspec import convert, to_builtins
from msgspec.structs import replace

from fuse_daemon.core.events import Event
from fuse_daemon.core.payloads import PermissionDecision, ToolCalled
from fuse_daemon.core.secrets import REDACTED, Secrets, map_text
from fuse_daemon.features.review.attention import SECRET_PATTERNS
from fuse_daemon.features.review.report import ConversationReview
from fuse_daemon.services.audit.base import call_text

_SHORTEST_PART = 6
# A private key spans lines. Each keeps its sign, so that a diff's lines can still be counted.
_LINE_OF_VALUE = re.compile(r"((?<=\n)[-+ ])?[^\n]+")


class Masker:
    def __init__(self, secrets: Secrets, events: Iterable[Event]) -> None:
        self._secrets = secrets
        payloads = [event.data for event in events]
        calls = {call_text(p.name, p.args) for p in payloads if isinstance(p, ToolCalled)}
        calls |= {p.command for p in payloads if isinstance(p, PermissionDecision)}
        self._in_calls = {
            found[pattern.groups]
            for pattern in SECRET_PATTERNS.values()
            for text in calls
            for found in pattern.finditer(text)
        }

    def whole(self, text: str) -> str:
        """Masks a text that nothing has cut."""
        text = self._secrets.redact(text)
        for pattern in SECRET_PATTERNS.values():
            text = pattern.sub(_without_value, text)
        return text

    def quoting(self, text: str) -> str:
        """Masks a text that may quote a part of a call, as the gate's reasons do."""
        return self.whole(self._without_parts(text))

    def review(self, review: ConversationReview) -> ConversationReview:
        review = replace(
            review,
            permissions=[
                replace(each, reason=self._without_parts(each.reason))
                for each in review.permissions
            ],
            irreversible=[self._without_parts(line) for line in review.irreversible],
            marked_by=self._without_parts(review.marked_by),
        )
        return convert(map_text(to_builtins(review), self.whole, keys=False), ConversationReview)

    def _without_parts(self, text: str) -> str:
        """A quote is cut at `…`, at its closing backtick, or at the end of the text."""
        for value in self._in_calls:
            if value[:_SHORTEST_PART] in text or value[-_SHORTEST_PART:] in text:
                text = text.replace(value, REDACTED)
                for size in range(min(len(value), len(text)), _SHORTEST_PART - 1, -1):
                    start, end = value[:size], value[-size:]
                    text = text.replace(f"…{end}", f"…{REDACTED}")
                    for cut in "…`":
                        text = text.replace(start + cut, REDACTED + cut)
                    if text.endswith(start):
                        text = text.removesuffix(start) + REDACTED
        return text


def _without_value(found: re.Match[str]) -> str:
    start, end = found.span(found.re.groups)
    # A value at the start of a diff's line can take in that line's sign.
    before = found.string[start - 1 : start] if start > found.start() else ""
    start -= before == "\n"
    value = _LINE_OF_VALUE.sub(rf"\1{REDACTED}", found.string[start:end])
    return found.string[found.start() : start] + value + found.string[end : found.end()]
