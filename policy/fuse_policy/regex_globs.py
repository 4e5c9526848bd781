"""Rewrites simple regular expressions and `{a,b}` lists as globs that match at least as much.

A repository can plant a rule, so no rule is ever run as a regular expression: a crafted one could
keep the daemon busy for hours.
"""

import re
from itertools import product
from math import prod

MAX_GLOBS = 32

_PIECE = re.compile(
    r"(?:\((?:\?:)?(?P<group>[^()]*)\)|(?P<set>\[[^\]\\]+\])|\\(?P<escape>.)"
    r"|(?P<plain>[^()\[\\|*+?{^$]))(?P<repeat>[*+?]|\{[0-9,]+\})?"
)
_TOP_LEVEL_BAR = re.compile(r"(?<!\\)\|(?![^(]*\))")
_ESCAPES = {"s": " ", "b": "", "d": "[0-9]", "w": "?", "S": "?", "W": "?", "D": "?"}


def globs_for_regex(regex: str) -> list[str]:
    """Each matches from the start, and to the end only after `$`. Raises ValueError."""
    if len(regex) > 2 and regex[0] == regex[-1] == "/":
        regex = regex[1:-1]
    found = []
    for branch in _TOP_LEVEL_BAR.split(regex.removeprefix("(?i)")):
        end = "" if branch.endswith("$") else "*"
        for glob in _sequence(branch.removeprefix("^").removesuffix("$")):
            # `\b` at the end keeps `rm\b` from matching `rmdir`.
            found += [glob, f"{glob}[!a-zA-Z0-9_]*"] if branch.endswith(r"\b") else [glob + end]
    if len(found) > MAX_GLOBS:
        raise ValueError("too many alternatives")
    return [glob for glob in found if glob]


def globs_for_braces(glob: str) -> list[str]:
    parts = re.split(r"\{([^{},]*,[^{}]*)\}", glob)
    return _combine([part.split(",") if i % 2 else [part] for i, part in enumerate(parts)])


def _sequence(regex: str) -> list[str]:
    choices, at = [], 0
    while at < len(regex):
        piece = _PIECE.match(regex, at)
        if not piece:
            raise ValueError("not a simple regular expression")
        at, once = piece.end(), _once(piece)
        if piece["repeat"] is None:
            choices.append(once)
        elif piece["repeat"] == "?" or (once == [" "] and piece["repeat"] == "*"):
            choices.append(["", *once])
        elif piece["repeat"] == "+":
            # A command's words are matched with one space between them.
            choices.append(once if once == [" "] else [f"{glob}*" for glob in once])
        else:
            choices.append(["*"])
    return _combine(choices)


def _once(piece: re.Match[str]) -> list[str]:
    if piece["group"] is not None:
        return [glob for branch in piece["group"].split("|") for glob in _sequence(branch)]
    if piece["set"]:
        return [piece["set"].replace("[^", "[!")]
    if escaped := piece["escape"]:
        if escaped.isalnum() and escaped not in _ESCAPES:
            raise ValueError("an unknown escape")
        return [_ESCAPES.get(escaped, f"[{escaped}]" if escaped in "*?[" else escaped)]
    return ["?" if piece["plain"] == "." else piece["plain"]]


def _combine(choices: list[list[str]]) -> list[str]:
    if prod(map(len, choices)) > MAX_GLOBS:
        raise ValueError("too many alternatives")
    return ["".join(chosen) for chosen in product(*choices)]
