"""Cuts streamed Markdown into blocks that are drawn once, which keeps the cost linear.

Only the open block is drawn again as text arrives, and its size is bounded.
"""

import re
from dataclasses import dataclass

_FENCE = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,}) *(\S*)")
_ITEM = re.compile(r"([-*+]|\d{1,9}[.)]) ")
_MAX_CHARACTERS = 1500
_MAX_CODE_LINES = 24
_MAX_TABLE_CHARACTERS = 16_000


@dataclass(frozen=True)
class MarkdownBlock:
    text: str
    language: str | None = None  # set for code
    spaced: bool = False  # a blank line goes before it


class BlockSplitter:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._size = 0
        self._partial = ""
        self._fence: re.Match[str] | None = None
        self._spaced = False
        self._closed: list[MarkdownBlock] = []

    def feed(self, text: str) -> list[MarkdownBlock]:
        *lines, self._partial = (self._partial + text).split("\n")
        for line in lines:
            self._take(line.removesuffix("\r"))
        while len(self._partial) > _MAX_CHARACTERS and not self._fence:
            cut = self._partial.rfind(" ", 0, _MAX_CHARACTERS) + 1 or _MAX_CHARACTERS
            self._add(self._partial[:cut])
            self._close()
            self._partial = self._partial[cut:]
        closed, self._closed = self._closed, []
        return closed

    def finish(self) -> list[MarkdownBlock]:
        closed = self.feed("\n" if self._partial else "")
        self._close()
        return closed + self._closed

    def open_block(self) -> MarkdownBlock:
        lines = [*self._lines, self._partial[-_MAX_CHARACTERS:].removesuffix("\r")]
        return self._block("\n".join(lines).rstrip("\n"))

    def _take(self, line: str) -> None:
        if self._fence:
            self._take_code(line, self._fence)
        elif fence := _FENCE.match(line):
            self._close()
            self._fence, self._spaced = fence, True
        elif not line.strip():
            self._add("")
        else:
            after_blank = self._lines[-1:] == [""]
            limit = _MAX_TABLE_CHARACTERS if line.startswith("|") else _MAX_CHARACTERS
            if (after_blank and line[0] != " ") or _ITEM.match(line) or self._size > limit:
                self._close()
            self._add(line)

    def _take_code(self, line: str, fence: re.Match[str]) -> None:
        indent, marks, _ = fence.groups()
        if line.strip().startswith(marks) and not line.strip().strip(marks[0]):
            self._close()
            self._fence, self._spaced = None, True
            return
        self._lines.append(line.removeprefix(indent))
        self._size += len(line)
        if len(self._lines) >= _MAX_CODE_LINES or self._size > 2 * _MAX_CHARACTERS:
            self._close()

    def _add(self, line: str) -> None:
        if line or (self._lines and self._lines[-1]):
            self._lines.append(line)
            self._size += len(line) + 1
        elif not self._lines:
            self._spaced = True

    def _close(self) -> None:
        if self._lines:
            self._closed.append(self._block("\n".join(self._lines)))
            self._spaced = not self._fence and not self._lines[-1]
            self._lines, self._size = [], 0

    def _block(self, text: str) -> MarkdownBlock:
        return MarkdownBlock(text, self._fence[3] if self._fence else None, self._spaced)
