"""Reads one word, with the commands that expanding it would run."""

import re
from abc import ABC, abstractmethod
from itertools import accumulate
from typing import Self

from msgspec import Struct, field

from fuse_policy.bash.full.cursor import Cursor
from fuse_policy.bash.syntax import FullWord, Node, Substitution
from fuse_policy.bash.words import QUOTES, RESERVED, mark_variable, plain, protect
from fuse_policy.findings import InspectionError

_PLAIN = re.compile(r"""(?:[^\x00-\x20|&;()<>'"\\$`?*+@!]|[?*+@!](?!\())+""")
_SINGLE_QUOTED = re.compile(r"'([^']*)'")
_ANSI_QUOTED = re.compile(r"\$'((?:[^'\\]|\\.)*)'", re.DOTALL)
_ANSI_ESCAPE = re.compile(
    r"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{1,4})|U([0-9a-fA-F]{1,8})|(.))", re.DOTALL
)
_ANSI = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))
_VARIABLE = re.compile(r"\$([A-Za-z_][A-Za-z0-9_]*+(?!\\\n[\w\\])|[0-9?$#!@*-])")
_LONE_DOLLAR = re.compile(r"\$(?![A-Za-z_]|\\\n)")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class WordParts(Struct):
    """What was found so far in the word that is being read."""

    substitutions: list[Substitution] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)
    assigned: list[str] = field(default_factory=list)

    def word(self, raw: str, marked: str, elements: tuple[FullWord, ...] | None = None) -> FullWord:
        found = tuple(self.substitutions), tuple(self.parameters), tuple(self.assigned)
        return FullWord(raw, marked, *found, elements)


class WordReader(Cursor, ABC):
    @abstractmethod
    def script(self) -> Node:
        """Reads commands to the end of the text."""

    @abstractmethod
    def substituted_commands(self) -> Node:
        """Reads commands up to and including the `)` that ends a substitution."""

    def inner(self, text: str, start: int) -> Self:
        return type(self)(text, self.posix, self.limits, self.span(start, self.at))

    def word(self, may_assign: bool = False) -> FullWord | None:
        start, parts, marked = self.at, WordParts(), ""
        if may_assign and (name := self.take(r"[A-Za-z_][A-Za-z0-9_]*(?=\[)")):
            # Bash reads a subscript to its end, spaces and all.
            self.needs_bash("name[")
            self.at += 1
            marked = f"{name[0]}[{self.enclosed('[', parts)}]"
        while (piece := self._unquoted_piece(parts)) is not None:
            marked += piece
        if self.at == start:
            return None
        self.count_word()
        raw = self.text[start : self.at]
        if "{" in raw and re.search(r"\$\w+[{,}]", raw) and re.search(r"\{.*,.*\}", marked):
            marked = mark_variable(f"({raw})")  # Braces could change a variable's name.
        return parts.word(raw, marked)

    def quoted(self, parts: WordParts, closer: str = '"') -> str:
        """The inside of double quotes. With no closer, the whole text, as in a heredoc."""
        marked = ""
        while not self.take(closer or r"\Z"):
            if found := self.take(rf"\\([\\$`{closer}])|\\\n"):
                marked += protect(found[1] or "")
            elif found := self.take(rf"[^\\$`{closer}]+|\\"):
                marked += protect(found[0])
            elif (piece := self._expansion(parts, quoted=True, in_quotes=bool(closer))) is not None:
                marked += piece
            else:
                raise self.error()
        return marked

    def arithmetic(self, parts: WordParts) -> bool:
        """Reads `((…))`. Reads nothing if that turns out to be two subshells, as bash does."""
        start, found = self.at, WordParts()
        if not self.take(r"\(\("):
            return False
        self.enclosed("(", found, arithmetic=True)
        if not self.take(r"\)"):
            self.at = start
            return False
        expression = self.text[start : self.at]
        if not _is_surely_arithmetic(expression[2:-2]):
            raise InspectionError(
                "Bash may run this arithmetic as a command; write it more plainly."
            )
        parts.substitutions += found.substitutions
        parts.parameters += found.parameters
        parts.assigned += found.assigned + _assigned_by(expression)
        return True

    def enclosed(
        self, opener: str, parts: WordParts, quoted: bool = False, arithmetic: bool = False
    ) -> str:
        """Reads to the matching bracket: arithmetic, a subscript, a pattern or `${…}`."""
        closer, marked, depth = _CLOSERS[opener], "", 0
        with self.deeper():
            while depth or not self.take(re.escape(closer)):
                start = self.at
                if (text := self._literal_quotes(in_brackets=True)) is not None:
                    # Here single quotes do not always stop a substitution.
                    self.inner(text, start).quoted(parts, closer="")
                    marked += protect(text)
                elif self.take('"'):
                    marked += self.quoted(parts)
                elif not arithmetic and self.peek(r"[<>]\("):
                    if quoted or opener != "{":
                        raise self.error()  # Whether bash runs it depends on the operator.
                    marked += self._process(parts) or ""
                elif (piece := self._expansion(parts, quoted)) is not None:
                    marked += piece
                else:
                    text = self.expect(r"(?s)\\.|[\w ]+|[^'\\$`]")[0]
                    depth += (text == opener != "{") - (text == closer)
                    marked += protect(text.removeprefix("\\"))
        return marked

    def _unquoted_piece(self, parts: WordParts) -> str | None:
        start = self.at
        if found := self.take(_PLAIN):
            return found[0]
        if found := self.take(r"\\([^\n])"):
            return QUOTES + protect(found[1])
        if (text := self._literal_quotes()) is not None:
            return QUOTES + protect(text)
        if self.take(r'\$?"'):
            return QUOTES + self.quoted(parts)
        if self.take(r"[?*+@!]\((?!\s*\))"):
            self.enclosed("(", parts)
            return mark_variable(f"({self.text[start : self.at]})")
        if self.peek("'"):
            raise InspectionError("A quote is never closed.")
        return self._process(parts) or self._expansion(parts, quoted=False)

    def _literal_quotes(self, in_brackets: bool = False) -> str | None:
        if found := self.take(_SINGLE_QUOTED):
            if in_brackets and self.posix:
                self.needs_bash("'")
            return found[1]
        if not (found := self.take(_ANSI_QUOTED)):
            return None
        if "\\'" in found[1] and (self.posix or in_brackets):
            raise InspectionError("Shells differ on where this `$'…'` ends.")
        text = _ANSI_ESCAPE.sub(_unescape, found[1]).partition("\0")[0]
        return RESERVED.sub("\ufffd", text)

    def _process(self, parts: WordParts) -> str | None:
        if not self.take(r"[<>]\("):
            return None
        parts.substitutions.append(Substitution("", self.substituted_commands()))
        return "/dev/fd/63"

    def _expansion(self, parts: WordParts, quoted: bool, in_quotes: bool = False) -> str | None:
        start = self.at
        if found := self.take(_VARIABLE):
            parts.parameters.append(name := found[1])
        elif self.take(r"\$(?=\()"):
            body = None
            if not self.arithmetic(parts):
                self.at += 1
                body = self.substituted_commands()
            name = self.text[start + 1 : self.at]
            parts.substitutions += [Substitution(name, body)] if body else []
        elif self.take(r"\$\["):
            self.needs_bash("$[")
            name = f"(({plain(self.enclosed('[', parts))}))"
            parts.assigned += _assigned_by(name)
        elif self.take(r"\$\{(?![\s|\\])"):
            name = plain(self.enclosed("{", parts, quoted))
            parts.parameters.append(name)
            parts.assigned += re.findall(r"^(\w+):?=", name)
        elif found := self.take(r"(?s)`((?:[^`\\]|\\.)*)`"):
            escapes = r'\\([\\$`"])|\\\n' if in_quotes else r"\\([\\$`])|\\\n"
            text = re.sub(escapes, r"\1", found[1])
            name = f"({text})"
            with self.deeper():
                parts.substitutions.append(Substitution(name, self.inner(text, start).script()))
        else:
            return "$" if not self.peek(r"\$\{") and self.take(_LONE_DOLLAR) else None
        return mark_variable(name, quoted)


def _is_surely_arithmetic(expression: str) -> bool:
    """Bash decides by counting brackets and quotes, which a heredoc or a `case` can upset."""
    unquoted = re.sub(r"""(?s)\\.|'[^']*'|"(?:[^"\\]|\\.)*\"""", "", expression)
    for text in (expression, unquoted):
        depths = [0, *accumulate((each == "(") - (each == ")") for each in text)]
        if min(depths) < 0 or depths[-1]:
            return False
    return not re.search(r"""['"]|\s#""", unquoted)


def _assigned_by(expression: str) -> list[str]:
    return (
        _NAME.findall(expression) if re.search(r"[^=!<>]=[^=]|<<=|>>=|\+\+|--", expression) else []
    )


def _unescape(escape: re.Match[str]) -> str:
    if escape[5] == "c" or escape.string.startswith("x{", escape.start() + 1):
        raise InspectionError("The gate does not read this escape in `$'…'`.")
    if escape[5]:
        return _ANSI.get(escape[5], escape[0])
    code = int(escape[1], 8) & 0xFF if escape[1] else int(escape[0][2:], 16)
    return chr(min(code, 0x10FFFF))
