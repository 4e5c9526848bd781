"""Reads a simple command: its words, arrays, redirects and heredocs."""

import re
from abc import ABC

from fuse_policy.bash.full.cursor import ParseLimits
from fuse_policy.bash.full.word_reader import WordParts, WordReader
from fuse_policy.bash.syntax import FullWord, Redirect, SimpleCommand, Span
from fuse_policy.bash.words import ANY_ASSIGNMENT, Word, protect
from fuse_policy.findings import InspectionError, quote

_REDIRECT = re.compile(
    r"(?:(?P<descriptor>[0-9]+|\{[A-Za-z_]\w*\})(?=[<>]))?"
    r"(?P<operator>&>>?|<<<|<<-?|[<>]&|<>|>>|>\||[<>](?!\())"
)
_DELIMITER = re.compile(r"""(?:\\?[\w.!@%+:=/^~-]|'[^'\n]*'|"[^"\\$`\n]*")+""")


class CommandReader(WordReader, ABC):
    def __init__(
        self, text: str, posix: bool, limits: ParseLimits, outer_span: Span | None = None
    ) -> None:
        super().__init__(text, posix, limits, outer_span)
        # The heredocs whose bodies start after the next line break.
        self.heredocs: list[Redirect] = []
        self.heredocs_outside = 0
        self.in_substitution = False

    def simple_command(self, only_redirects: bool = False) -> SimpleCommand | None:
        words: list[Word] = []
        redirects: list[Redirect] = []
        start = end = self.at
        may_assign = True
        while True:
            if redirect := self._redirect():
                redirects.append(redirect)
            elif not only_redirects and (word := self._word_or_array(may_assign)):
                if any(each.operator.startswith("&") for each in redirects):
                    self.needs_bash("&>")
                may_assign &= bool(ANY_ASSIGNMENT.match(word.raw))
                words.append(word)
            else:
                break
            end = self.at
            self.skip_blanks()
        if start == end:
            return None
        span = self.span(start, end)
        return SimpleCommand(tuple(words), tuple(redirects), span, self.text[start:end])

    def line_break(self) -> bool:
        if not self.take("\n"):
            return False
        if self.heredocs_outside:
            raise InspectionError("A substitution spans lines after a heredoc's start.")
        waiting, self.heredocs = self.heredocs, []
        for heredoc in waiting:
            heredoc.target = self._heredoc_body(heredoc)
        return True

    def skip_lines(self) -> None:
        self.skip_blanks()
        while self.line_break():
            self.skip_blanks()

    def _word_or_array(self, may_assign: bool) -> FullWord | None:
        start = self.at
        if not (name := self.take(r"([A-Za-z_][A-Za-z0-9_]*\+?=)\(")):
            return self.word(may_assign)
        if self.heredocs:
            raise InspectionError("An array follows a heredoc's start.")
        parts = WordParts()
        elements: list[FullWord] = []
        self.skip_lines()
        while not self.take(r"\)(?![^\s;&|)<>])"):
            if self.take(r"\["):
                self.enclosed("[", parts)
                self.take(r"\+?=")
                # Its place in the array is not followed.
                parts.assigned.append(name[1].rstrip("+="))
                elements += filter(None, [self.word()])
            elif element := self.word():
                elements.append(element)
            else:
                raise self.error()
            self.skip_lines()
        raw = self.text[start : self.at]
        return parts.word(raw, f"{name[1]}(…)", tuple(elements))

    def _redirect(self) -> Redirect | None:
        if not (found := self.take(_REDIRECT)):
            return None
        descriptor, operator = found["descriptor"] or "", found["operator"]
        self.skip_blanks()
        # Bash ends the word at the dash, so `>&-ls` closes the output and runs `ls`.
        closes = operator.endswith("&") and self.take("-")
        target = Word("-", "-") if closes else self.word()
        if target is None:
            raise self.error()
        redirect = Redirect(descriptor, operator, target)
        if operator in ("<<", "<<-"):
            if not _DELIMITER.fullmatch(target.raw):
                reason = f"The heredoc's delimiter {quote(target.raw)} is not a plain word."
                raise InspectionError(reason)
            self.heredocs.append(redirect)
        return redirect

    def _heredoc_body(self, heredoc: Redirect) -> Word:
        delimiter, start, body = heredoc.target.text, self.at, []
        expands = heredoc.target.raw == delimiter
        while found := self.take(r"(?s)(?:[^\\\n]|\\.)*\\?\n?" if expands else r"[^\n]*\n?"):
            if not found[0]:
                break
            line = re.sub(r"(\\\\)|\\\n", r"\1", found[0]) if expands else found[0]
            joined = line != found[0]
            line = line.lstrip("\t") if heredoc.operator == "<<-" else line
            ends = line.removesuffix("\n") == delimiter
            # In a substitution, bash also ends the body at `EOF)`.
            closes = self.in_substitution and line.startswith(delimiter) and ")" in line
            if not (ends or closes):
                body.append(line)
                continue
            if joined or not (ends or line.startswith(f"{delimiter})")):
                raise InspectionError("The heredoc's end is unclear; choose another delimiter.")
            if not ends:
                self.at -= len(line) - len(delimiter)
            text, parts = "".join(body), WordParts()
            marked = self.inner(text, start).quoted(parts, closer="") if expands else protect(text)
            return parts.word(text, marked)
        raise InspectionError(f"The heredoc never ends with a line of just {quote(delimiter)}.")
