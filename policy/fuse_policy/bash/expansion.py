"""Turns a word into arguments as bash would: braces, tilde, variables, splitting, globs."""

import os
import re
from collections.abc import Mapping
from fnmatch import translate
from itertools import product
from math import prod

from fuse_policy.arguments import Argument
from fuse_policy.bash.words import ASSIGNMENT, QUOTES, VARIABLE, Word, plain, protect
from fuse_policy.findings import WorkBudget

Variables = Mapping[str, Argument]

_LITERAL = re.compile(r"[A-Za-z0-9_./=-]+")
_BRACES = re.compile(
    r"\{([^{},]*,[^{}]*|(?:0|[1-9][0-9]{0,5})\.\.(?:0|[1-9][0-9]{0,5})|[a-z]\.\.[a-z])\}"
)
_GLOB = re.compile(r"[*?]|\[[^\[]*\]")
_GLOB_PIECE = re.compile(r"\[[!^]?[\w.-]+\]|.", re.DOTALL)
# One word each, whatever their value.
_NUMBERS = ("?", "$", "#")


class _UnknownValue(Exception):
    pass


def expand(word: Word, variables: Variables, cwd: str | None, budget: WorkBudget) -> list[Argument]:
    if _LITERAL.fullmatch(word.marked):
        return [Argument(word.marked)]
    try:
        arguments = []
        for choice in _braces(word.marked, budget):
            text, globbed = _substitute(_tilde(choice, variables), variables, budget)
            for part in filter(None, re.split("[ \t\n]", text)):
                if _GLOB.search(part):
                    arguments += _glob(part, cwd, budget)
                else:
                    arguments.append(Argument(plain(part), globbed=globbed))
        return arguments
    except _UnknownValue:
        one_word = not re.search(r"[*?\[{]", VARIABLE.sub("", word.marked)) and all(
            found["name"] != "@" and (found["quoted"] or plain(found["name"]) in _NUMBERS)
            for found in VARIABLE.finditer(word.marked)
        )
        return [Argument(word.text, known=False, splits=not one_word)]


def expand_value(word: Word, variables: Variables, budget: WorkBudget) -> Argument:
    """The value of a `NAME=value` word, which is neither split nor globbed."""
    try:
        text, globbed = _substitute(_tilde(word.marked, variables), variables, budget)
    except _UnknownValue:
        return Argument(word.text, known=False)
    return Argument(plain(text).partition("=")[2], globbed=globbed)


def _braces(marked: str, budget: WorkBudget) -> list[str]:
    parts = _BRACES.split(marked)
    rest = ",".join(parts[::2])
    # Bash's rules for nested and unbalanced braces are not worth copying.
    between = rest[rest.index("{") : rest.rfind("}")] if "{" in rest else ""
    if "," in between or ".." in between or (len(parts) > 1 and re.search("[{}]", rest)):
        raise _UnknownValue
    choices = [_choices(part, budget) if i % 2 else [part] for i, part in enumerate(parts)]
    budget.spend(prod(map(len, choices)) * (1 + len(marked) // 64))
    return ["".join(chosen) for chosen in product(*choices)]


def _choices(inside: str, budget: WorkBudget) -> list[str]:
    if "," in inside:
        return inside.split(",")
    ends = inside.split("..")
    first, last = (int(end) if end.isdigit() else ord(end) for end in ends)
    budget.spend(abs(last - first))
    step = 1 if first <= last else -1
    return [str(n) if ends[0].isdigit() else chr(n) for n in range(first, last + step, step)]


def _tilde(marked: str, variables: Variables) -> str:
    def home(found: re.Match[str]) -> str:
        if found[0] != "~" or "HOME" not in variables:
            raise _UnknownValue
        return protect(variables["HOME"].text)

    in_assignment = ASSIGNMENT.match(marked)
    if in_assignment and "=~" in marked[in_assignment.end() :]:
        raise _UnknownValue
    return re.sub(r"(?<=[=:])~[^/:]*" if in_assignment else r"^~[^/]*", home, marked)


def _substitute(marked: str, variables: Variables, budget: WorkBudget) -> tuple[str, bool]:
    used = []

    def value(found: re.Match[str]) -> str:
        known = variables.get(found["name"])
        if known is None or (not found["quoted"] and "\\" in known.text):
            raise _UnknownValue
        budget.spend(len(known.text) // 16)
        used.append(known)
        return protect(known.text) if found["quoted"] else known.text

    return VARIABLE.sub(value, marked), any(known.globbed for known in used)


def _glob(marked: str, cwd: str | None, budget: WorkBudget) -> list[Argument]:
    if cwd is None and not plain(marked).startswith("/"):
        raise _UnknownValue
    *folders, last = (marked.rstrip("/") or "/").split("/")
    prefixes = [""]
    for part in folders:
        prefixes = [
            f"{prefix}{name}/"
            for prefix in prefixes
            for name in _matches(part, os.path.join(cwd or "/", prefix), budget)[0]
        ]
    slash = "/" if marked.endswith("/") else ""
    arguments = []
    for prefix in prefixes:
        directory = os.path.join(cwd or "/", prefix)
        names, sweeps = _matches(last, directory, budget)
        arguments += [
            Argument(prefix + name + slash, globbed=True, sweeps=directory if sweeps else "")
            for name in names
            if os.path.lexists(directory + name + slash)
        ]
    swept = os.path.join(cwd or "/", plain("/".join([*folders, ""]))) if last == "*" else ""
    return arguments or [Argument(plain(marked), globbed=True, sweeps=swept)]


def _matches(part: str, directory: str, budget: WorkBudget) -> tuple[list[str], bool]:
    """The names that one component matches, and whether that is all the visible ones."""
    if not _GLOB.search(part):
        return [plain(part)], False
    pattern = ""
    for piece in _GLOB_PIECE.findall(part.replace(QUOTES, "")):
        if piece == "[":
            raise _UnknownValue
        live = piece[0] in "*?["
        pattern += piece.replace("[^", "[!") if live else re.sub(r"[*?[]", r"[\g<0>]", plain(piece))
    matches = re.compile(translate(pattern)).match
    # Older shells let `.*` match `..`.
    names = [".."]
    try:
        with os.scandir(directory) as entries:
            for entry in entries:
                budget.spend()
                names.append(entry.name)
    except OSError:
        return [], False
    visible = [name for name in names if name[0] != "."]
    matched = sorted(filter(matches, names if pattern[0] == "." else visible))
    everything = not pattern.strip("*?") or len(visible) > 1
    return matched, everything and set(visible) <= set(matched) and pattern.endswith("*")
