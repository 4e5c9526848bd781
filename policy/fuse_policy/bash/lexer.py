"""Accounts for every character of a command, and cuts its heredocs out for the parsers."""

import re

from msgspec import Struct, field

from fuse_policy.bash.words import RESERVED, Word, parse_quoted, parse_word, protect, why_refused
from fuse_policy.findings import InspectionError, LimitExceeded, quote

MAX_CHARACTERS = 128_000
MAX_CODE_CHARACTERS = 20_000
MAX_TOKENS = 2_000

_TOKEN = re.compile(
    # A continued line must not glue two halves of a word or an operator together.
    r"(?P<gap>[ \t]+(?:\\\n)*|\\\n(?=[ \t])|#[^\n]*)"
    r"|(?P<after_operator>\\\n(?![&|;<>()\\]))"
    r"|(?P<refused>[<>(]\()"
    r"|(?P<redirect>&>>?|[0-9]?(?:<<<|<<-?|[<>]&-?|<>|>>|>\||[<>]))"
    r"|(?P<operator>&&|\|[|&]?|[&;()\n])"
    r"""|(?P<word>(?:\$\$|\$'(?:[^'\\]|\\.)*'|[^\x00-\x20|&;()<>'"\\]|'[^']*'"""
    r"""|"(?:[^"\\]|\\.)*"|\\[^\n])+)""",
    re.DOTALL,
)
_DELIMITER = re.compile(r"""\\?[\w.!@%+-]+|'[^'\n]+'|"[^"\\$`\n]+\"""")
# Words that one parser or the other gives a grammar of its own. To bash's splitting they are
# ordinary words, so the parsers get a stand-in of the same length.
_STAND_INS = frozenset(
    ("[", "[[", "]]", "==", "=~", "time", "export", "declare", "local", "readonly", "unset")
)
_ONLY_BASH = re.compile(r"&>|\|&|<<<")
_ONLY_BASH_EXPANDS = re.compile(r"\{[^{]+\}|[=:]~")


class Token(Struct):
    kind: str
    text: str
    span: tuple[int, int]
    word: Word | None = None
    heredoc: Word | None = None


class ScanResult(Struct):
    # The command in ASCII, with `<` for `<<` and no heredoc bodies.
    skeleton: str = ""
    # By offset in the skeleton.
    tokens: dict[int, Token] = field(default_factory=dict)


def scan(command: str, posix: bool) -> ScanResult:
    if len(command) > MAX_CHARACTERS:
        raise LimitExceeded(f"It is longer than {MAX_CHARACTERS:,} characters.")
    if RESERVED.search(command):
        raise InspectionError("It holds a control character or invalid text.")
    result, at, in_test = ScanResult(), 0, False
    previous = Token("operator", "\n", (0, 0))
    open_heredocs: list[tuple[Token, Word]] = []
    while at < len(command):
        found = _TOKEN.match(command, at)
        glues = found and found.lastgroup == "after_operator" and previous.kind != "operator"
        if not found or glues or found.lastgroup == "refused":
            raise InspectionError(why_refused(command[at:]))
        token = Token(str(found.lastgroup), found[0], found.span())
        shown, at = token.text, found.end()
        if len(result.skeleton) + len(shown) > MAX_CODE_CHARACTERS:
            raise LimitExceeded(f"It has over {MAX_CODE_CHARACTERS:,} characters outside heredocs.")
        if len(result.tokens) >= MAX_TOKENS:
            raise LimitExceeded(f"It has more than {MAX_TOKENS:,} words and operators.")
        if token.kind in ("gap", "after_operator"):
            result.skeleton += " " * shown.startswith("#") + shown.replace("\\\n", " ")
            continue
        if in_test and shown in ("&&", "||"):
            token.kind, shown = "word", "__"
        if token.kind == "word":
            token.word = _word(token.text, command[at : at + 2])
            in_test = shown == "[[" or (in_test and shown != "]]")
            shown = "_" * len(shown) if shown in _STAND_INS else shown
            if _opens_heredoc(previous):
                open_heredocs.append((previous, token.word))
        elif in_test:
            raise InspectionError(f"The gate does not read {quote(shown)} inside `[[ ]]`.")
        elif token.kind == "redirect":
            # Each of these takes one word, as `<` does, and tree-sitter stumbles on them.
            shown = re.sub("<<[<-]?|<>|^0<$", "<", shown).ljust(len(shown))
        if posix and _needs_bash(token):
            raise InspectionError(f"Shells differ on {quote(token.text)}; use bash in place of sh.")
        result.tokens[len(result.skeleton)] = previous = token
        result.skeleton += shown
        while token.text == "\n" and open_heredocs:
            at = _read_heredoc(command, at, *open_heredocs.pop(0))
    if open_heredocs:
        raise InspectionError("A heredoc has no body.")
    result.skeleton = re.sub(r"[^\x00-\x7f]", "_", result.skeleton)
    return result


def _word(raw: str, following: str) -> Word:
    if raw.endswith("$") and following.startswith("("):
        raise InspectionError(why_refused("$" + following))
    if following.startswith(("<", ">")) and re.fullmatch(r"[0-9]+|\{.*\}", raw):
        raise InspectionError(f"The gate does not follow the file descriptor {quote(raw)}.")
    return parse_word(raw)


def _opens_heredoc(token: Token) -> bool:
    return token.kind == "redirect" and token.text.lstrip("0123456789") in ("<<", "<<-")


def _needs_bash(token: Token) -> bool:
    if token.word is None:
        return bool(_ONLY_BASH.search(token.text))
    return (
        token.text == "[["
        or "$'" in token.text
        or bool(_ONLY_BASH_EXPANDS.search(token.word.marked))
    )


def _read_heredoc(command: str, start: int, opener: Token, delimiter: Word) -> int:
    """Stores the body in the `<<` token, and returns the offset of the line after it."""
    if not _DELIMITER.fullmatch(delimiter.raw):
        raise InspectionError(
            f"The heredoc's delimiter {quote(delimiter.raw)} is not a plain word."
        )
    indent = r"\t*" if opener.text.endswith("-") else ""
    end = re.compile(rf"^{indent}{re.escape(delimiter.text)}$", re.MULTILINE).search(command, start)
    if not end:
        raise InspectionError(
            f"The heredoc never ends with a line of just {quote(delimiter.text)}."
        )
    body = command[start : end.start()]
    if delimiter.raw != delimiter.text:
        opener.heredoc = Word(body, protect(body))
    else:
        # Joined lines could end the body earlier or later than it looks.
        joined = re.sub(r"(\\\\)|\\\n", r"\1", body).split("\n")
        if joined[-1] or body.endswith("\\\n") or delimiter.text in map(str.strip, joined):
            raise InspectionError("The heredoc's end is unclear; quote its delimiter.")
        opener.heredoc = Word(body, parse_quoted(body))
    return end.end() + 1
