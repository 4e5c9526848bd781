"""Guesses at the commands inside text that the parsers refused.

It can only make a verdict stricter: such a call asks whatever is found here.
"""

import re

from msgspec import Struct, field

from fuse_policy.bash.lexer import MAX_TOKENS
from fuse_policy.bash.syntax import CommandList, Redirect, SimpleCommand
from fuse_policy.bash.words import RESERVED, Word, parse_word, unknown_word
from fuse_policy.findings import InspectionError, LimitExceeded

_OUTSIDE_QUOTES = re.compile(
    r"""(?P<open>[$<>]?\(|`)|<<-?[ \t]*(?P<heredoc>['"\\]?\w+['"]?)"""
    r"""|(?P<redirect>[0-9&]?[<>]+[&|]?)"""
    r"""|(?P<end>[;&|\n)])|(?P<gap>[ \t\r]+|(?<!\S)#[^\n]*)|'[^']*'|\\.|[\w./-]+|.""",
    re.DOTALL,
)
_INSIDE_QUOTES = re.compile(r"""(?P<open>\$\(|`)|\\.|[^"$`\\]+|.""", re.DOTALL)
_SUBSTITUTION = re.compile(r"\$\([^()]*\)|`[^`]*`")
_KEYWORDS = ("if", "then", "elif", "else", "do", "while", "until", "!", "{", "coproc", "function")


class _PartialCommand(Struct):
    closer: str = ""
    quoted: bool = False
    word: str = ""
    operator: str = ""
    words: list[Word] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)

    def end_word(self) -> None:
        if self.word and self.operator:
            self.redirects.append(Redirect("", self.operator, _guess(self.word)))
            self.operator = ""
        elif self.word and (self.words or self.word not in _KEYWORDS):
            self.words.append(_guess(self.word))
        self.word = ""

    def end(self, found: list[SimpleCommand]) -> None:
        self.end_word()
        if self.words or self.redirects:
            found.append(SimpleCommand(tuple(self.words), tuple(self.redirects), (len(found), 0)))
        self.words, self.redirects = [], []


def guess_commands(text: str, posix: bool = False) -> CommandList:
    text = RESERVED.sub("", text).replace("\\\n", "")
    text = re.sub(r"\$\(pwd\)|`pwd`", "${PWD}", text)
    found: list[SimpleCommand] = []
    stack, delimiters, at = [_PartialCommand()], [], 0
    for _ in range(MAX_TOKENS * 4):
        top = stack[-1]
        piece = (_INSIDE_QUOTES if top.quoted else _OUTSIDE_QUOTES).match(text, at)
        if not piece:
            break
        at, kind = piece.end(), piece.lastgroup
        if piece[0] == top.closer and not top.quoted:
            stack.pop().end(found)
        elif kind == "open":
            if piece[0] == "(":
                top.end(found)
            else:
                top.word += "$(…)"
            stack.append(_PartialCommand(closer="`" if piece[0] == "`" else ")"))
        elif kind == "heredoc":
            delimiters.append(piece["heredoc"])
        elif kind in ("gap", "redirect"):
            top.end_word()
            top.operator = piece[0].lstrip("0123456789") if kind == "redirect" else top.operator
        elif kind == "end":
            top.end(found)
            while piece[0] == "\n" and delimiters:
                text, at = _without_heredoc(text[at:], delimiters.pop()), 0
        else:
            top.quoted ^= piece[0] == '"'
            top.word += piece[0]
    else:
        raise LimitExceeded(f"It has more than {MAX_TOKENS:,} words and operators.")
    while stack:
        stack.pop().end(found)
    return CommandList(tuple((command, ";") for command in found))


def _without_heredoc(text: str, delimiter: str) -> str:
    name = delimiter.strip("'\"\\")
    body, *rest = re.split(rf"(?m)^\t*{name}$", text, maxsplit=1)
    substitutions = _SUBSTITUTION.findall(body) if name == delimiter else []
    return "\n".join([*(f": {inner}" for inner in substitutions), *rest])


def _guess(raw: str) -> Word:
    try:
        return parse_word(raw)
    except InspectionError:
        assigned = re.match(r"\w+=", raw)
        return Word(raw, (assigned[0] if assigned else "") + unknown_word(raw).marked)
