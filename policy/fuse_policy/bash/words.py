"""One shell word: its quoting, and the expansions that are known to run nothing.

A parsed word is a string in which quoting is spelled with private-use characters, so that
later steps can tell a live `*` or `{` from a quoted one with a plain regular expression.
"""

import re

from msgspec import Struct

from fuse_policy.findings import InspectionError, quote

QUOTES = "\U000f0100"  # Where quotes stood: `""` is an argument though it is empty.
_BARE, _QUOTED, _END = "\U000f0101", "\U000f0102", "\U000f0103"
VARIABLE = re.compile(f"(?:{_BARE}|(?P<quoted>{_QUOTED}))(?P<name>[^{_END}]*){_END}")
RESERVED = re.compile("[\0\x01\x7f\ud800-\udfff\U000f0000-\U000f01ff]")
ASSIGNMENT = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)(\+?)=")
ANY_ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*(?:\[.*\])?\+?=", re.DOTALL)

_PROTECT = {ord(c): 0xF0000 + ord(c) for c in "*?[]{},~=:!^- \t\n"}
_RESTORE = {hidden: plain for plain, hidden in _PROTECT.items()} | {ord(QUOTES): None}
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
# Offsets, subscripts, `!` and `@` are left out: bash evaluates them, and that can run commands.
_PARAMETER = (
    rf"\$(?P<name>{_NAME}|[0-9?$#!@*-])"
    rf"|\$\{{(?P<braced>[0-9]+|#?{_NAME}|{_NAME}(?::?[-+]|[#%/^,])[\w./*?:,#%^@=+-]*)\}}"
)
_UNQUOTED_PIECE = re.compile(
    rf"""(?P<plain>[^'"\\$`]+)|'(?P<single>[^']*)'|"(?P<double>(?:[^"\\]|\\.)*)"|\\(?P<escaped>.)"""
    rf"""|\$'(?P<ansi>(?:[^'\\]|\\[ntre\\'"])*)'|{_PARAMETER}|(?P<dollar>\$(?=[/.]|\Z))""",
    re.DOTALL,
)
_QUOTED_PIECE = re.compile(
    rf"""\\(?P<escaped>["\\$`])|(?P<plain>[^\\$`]+|\\|\$(?![A-Za-z0-9_{{(\[?$#!@*-]))|{_PARAMETER}"""
)
_ANSI = {"n": "\n", "t": "\t", "r": "\r", "e": "\x1b"}


class Word(Struct, frozen=True):
    raw: str
    marked: str

    @property
    def variables(self) -> list[str]:
        return [plain(found["name"]) for found in VARIABLE.finditer(self.marked)]

    @property
    def text(self) -> str:
        return plain(self.marked)


def protect(text: str) -> str:
    return text.translate(_PROTECT)


def plain(marked: str) -> str:
    return VARIABLE.sub(lambda found: f"${found['name']}", marked).translate(_RESTORE)


def mark_variable(name: str, quoted: bool = False) -> str:
    return f"{_QUOTED if quoted else _BARE}{protect(name)}{_END}"


def unknown_word(raw: str) -> Word:
    return Word(raw, mark_variable(raw))


def parse_word(raw: str) -> Word:
    marked, at = [], 0
    while at < len(raw):
        piece = _UNQUOTED_PIECE.match(raw, at)
        if not piece:
            raise InspectionError(why_refused(raw[at:]))
        at, kind = piece.end(), str(piece.lastgroup)
        text = piece[kind]
        if kind in ("plain", "dollar"):
            marked.append(text)
        elif kind == "double":
            marked.append(QUOTES + parse_quoted(text))
        elif kind == "ansi":
            text = re.sub(r"\\(.)", lambda escape: _ANSI.get(escape[1], escape[1]), text)
            marked.append(QUOTES + protect(text))
        elif kind in ("single", "escaped"):
            marked.append(QUOTES + protect(text))
        elif kind == "name" and raw[at : at + 1] in ("{", ",", "}") and "{" in raw:
            raise InspectionError(f"Braces could change a variable's name in {quote(raw)}.")
        else:
            marked.append(f"{_BARE}{protect(text)}{_END}")
    return Word(raw, "".join(marked))


def parse_quoted(text: str) -> str:
    """The inside of double quotes, or the body of a heredoc whose delimiter is not quoted."""
    # Bash joins continued lines first, so a break between `$` and `(` hides nothing.
    text = re.sub(r"(\\\\)|\\\n", r"\1", text)
    marked, at = [], 0
    while at < len(text):
        piece = _QUOTED_PIECE.match(text, at)
        if not piece:
            raise InspectionError(why_refused(text[at:]))
        at, kind = piece.end(), str(piece.lastgroup)
        value = protect(piece[kind])
        marked.append(value if kind in ("plain", "escaped") else f"{_QUOTED}{value}{_END}")
    return "".join(marked)


def why_refused(rest: str) -> str:
    if rest.startswith(("$((", "$[", "((")):
        return "It uses shell arithmetic, which can run commands."
    if rest.startswith(("$(", "`")):
        return "It uses a command substitution; run the inner command on its own first."
    if rest.startswith(("<(", ">(")):
        return "It uses a process substitution; use a pipe or a file instead."
    if rest.startswith(("'", '"')):
        return "A quote is never closed."
    if rest.startswith("\r"):
        return "It has a carriage return outside quotes; use plain line ends."
    return f"The gate does not read the syntax at {quote(rest[:20])}."
