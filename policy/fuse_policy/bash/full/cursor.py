"""A position in a command's text. It only moves over text that was recognized."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from fuse_policy.bash.lexer import MAX_TOKENS
from fuse_policy.bash.parser import MAX_DEPTH
from fuse_policy.bash.syntax import Span
from fuse_policy.findings import InspectionError, LimitExceeded, quote

# A continued line must not glue two halves of a word or an operator together.
_BLANKS = re.compile(r"(?:[ \t]|(?<![^ \t\n])\\\n|\\\n(?=[ \t\n])|(?<=[&|;])\\\n(?![&|;<>()\\]))*")
_COMMENT = re.compile(r"#[^\n]*")


class ParseLimits(Struct):
    """Shared by a command's parser and the parsers of the texts inside it."""

    depth: int = 0
    words: int = 0


class Cursor:
    def __init__(
        self, text: str, posix: bool, limits: ParseLimits, outer_span: Span | None = None
    ) -> None:
        self.text = text
        self.at = 0
        self.posix = posix
        self.limits = limits
        # Backticks and heredocs are parsed from a copy, whose offsets mean nothing to the user.
        self.outer_span = outer_span

    def peek(self, pattern: re.Pattern[str] | str) -> re.Match[str] | None:
        return re.compile(pattern).match(self.text, self.at)

    def take(self, pattern: re.Pattern[str] | str) -> re.Match[str] | None:
        if found := self.peek(pattern):
            self.at = found.end()
        return found

    def expect(self, pattern: re.Pattern[str] | str) -> re.Match[str]:
        if found := self.take(pattern):
            return found
        raise self.error()

    def skip_blanks(self, comments: bool = True) -> None:
        self.take(_BLANKS)
        if comments:
            self.take(_COMMENT)

    def span(self, start: int, end: int) -> Span:
        return self.outer_span or (start, end)

    def count_word(self) -> None:
        self.limits.words += 1
        if self.limits.words > MAX_TOKENS:
            raise LimitExceeded(f"It has more than {MAX_TOKENS:,} words and operators.")

    @contextmanager
    def deeper(self) -> Iterator[None]:
        self.count_word()
        self.limits.depth += 1
        if self.limits.depth > MAX_DEPTH:
            raise LimitExceeded(f"It is nested more than {MAX_DEPTH} deep.")
        yield
        self.limits.depth -= 1

    def needs_bash(self, syntax: str) -> None:
        """Dash reads this syntax as other commands, and `sh` may be either shell."""
        if self.posix:
            raise InspectionError(f"Shells differ on {quote(syntax)}; use bash in place of sh.")

    def error(self) -> InspectionError:
        rest = self.text[self.at :]
        if not rest:
            return InspectionError("It ends early: a quote, bracket or block is never closed.")
        if rest[0] == "\r":
            return InspectionError("It has a carriage return outside quotes; use plain line ends.")
        return InspectionError(f"The gate does not read the syntax at {quote(rest[:20])}.")
