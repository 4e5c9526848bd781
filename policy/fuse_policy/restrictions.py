"""Matches the rules that restrict: `deny`, `ask`, `always_prompt` and `disabled`.

Such a rule fails open when it matches nothing, so it also counts as its author probably meant it:
in another agent's syntax, as a simple regular expression, or in another letter case. Allow rules
never come through here.
"""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache

from fuse_policy import rules
from fuse_policy.patterns import KNOWN_TOOLS, match, split_pattern, validate_pattern
from fuse_policy.regex_globs import globs_for_braces, globs_for_regex
from fuse_policy.types import Pattern

_CALL_SYNTAX = re.compile(r"([\w-]+) ?\((.*)\)", re.DOTALL)
_MCP_SYNTAX = re.compile(r"mcp__(.+?)(?:__(.+))?", re.IGNORECASE)
_ONLY_IN_A_REGEX = re.compile(
    r"^\^|\$$|\\[sSwWdDb./-]|\.\+|\w\+(?!\S)|\S\|\S|\)[?*+]|\]\+|^/.*\.\*.*/$"
)
# In `make deploy.*` this is a regex. In `rm .*` and `read_file:.env.*` it may well be a glob.
_WORD_THEN_ANYTHING = re.compile(r"\w\.\*|^\.\*")
_SHELL_OPERATOR = re.compile(r"\s(?:\||\|\||&&)\s|\w;\s")
_SHORT_FLAGS_OR_WORD = re.compile(r"(?<!\S)(-[^-\s]\S*)|\S+")


def match_restriction(
    patterns: Iterable[Pattern], tool: str, subjects: Iterable[str] = ()
) -> Pattern | None:
    """The first rule that matches in any of its readings."""
    patterns = tuple(patterns)
    if not patterns:
        return None
    subjects = tuple(subjects)
    folded = tuple(dict.fromkeys((*subjects, *map(_fold_case, subjects))))
    for pattern in patterns:
        meant = readings(pattern.text)
        if match(meant, tool, folded) or (tool != tool.lower() and match(meant, tool.lower())):
            return pattern
    return None


def restricts_tool(patterns: Iterable[Pattern], tool: str) -> bool:
    """Whether one of the rules could match some call of this built-in tool."""
    return any(
        split_pattern(reading.text)[0] in (tool, "*")
        for pattern in patterns
        for reading in readings(pattern.text)
    )


def may_match_once_complete(patterns: Iterable[Pattern], starts: Collection[str]) -> bool:
    """Whether a rule for `bash` spells out one of these starts of a command, and then more."""
    for pattern in patterns:
        for tool, glob in (split_pattern(reading.text) for reading in readings(pattern.text)):
            literal = re.split(r"[*?[]", glob or "")[0].rstrip()
            if tool in ("bash", "*") and any(literal[:-1].startswith(each) for each in starts):
                return True
    return False


@lru_cache(maxsize=2048)
def readings(text: str) -> tuple[Pattern, ...]:
    """Everything that the rule may mean, in fuse's own syntax."""
    tools, glob, foreign = _parse(text)
    if glob is None:
        return tuple(map(Pattern, tools))
    found = [
        f"{tool}:{spelling}"
        for tool in tools
        for meant in _globs(tool, glob, foreign)
        for spelling in (meant, _fold_case(meant))
    ]
    return tuple(map(Pattern, dict.fromkeys(found)))


def validate_restriction(text: str) -> None:
    """Raises ValueError for a rule that has no reading at all."""
    tools, glob, foreign = _parse(text)
    if foreign and tools[0] in KNOWN_TOOLS:
        text = tools[0] if glob is None else f"{tools[0]}:{glob}"
    validate_pattern(text)


def restriction_warning(text: str, mcp_servers: Collection[str]) -> str | None:
    """Why a valid rule may not stop what its author meant it to, if there is such a doubt."""
    (tool, *_), glob, _ = _parse(text)
    if tool not in (*KNOWN_TOOLS, "*"):
        return f"names no tool, and matches nothing. For a program, write `bash:{tool}`."
    if glob is None:
        return None
    if tool == "bash" and _SHELL_OPERATOR.search(glob):
        return (
            "spans several commands, but a rule is matched against one at a time."
            " Write a rule for the command that must stop."
        )
    if _is_regex(tool, glob):
        try:
            globs_for_regex(glob)
        except ValueError:
            return "looks like a regular expression that fuse cannot read. Write a glob with `*`."
    elif re.search(r"(?<![^ /])\.\*", glob):
        return (
            "is read as a glob, in which `.*` needs a dot."
            " Write `*` for any text, or `[.]*` if you mean the dot."
        )
    if tool == "mcp":
        wanted = [split_pattern(each.text)[1] or "" for each in readings(text)]
        names = [name.lower() for name in mcp_servers]
        if not any(fnmatchcase(name, each.partition("/")[0]) for each in wanted for name in names):
            return "names no server in `mcp_servers`. Write `mcp:<server>/<tool>`."
    return None


def _parse(text: str) -> tuple[tuple[str, ...], str | None, bool]:
    """The tools that a rule names, its glob, and whether it is in another agent's syntax."""
    text = text.strip()
    if mcp := _MCP_SYNTAX.fullmatch(text):
        return ("mcp",), f"{mcp[1]}/{mcp[2] or '*'}", True
    call = _CALL_SYNTAX.fullmatch(text)
    name, glob = (call[1].lower(), call[2].strip() or None) if call else split_pattern(text)
    for entry in rules.load("tool_names").values():
        if name in entry["names"].split():
            return tuple(entry["tools"]), glob, True
    return (name,), glob, bool(call)


def _globs(tool: str, glob: str, foreign: bool) -> list[str]:
    found = [glob]
    if len(glob) > 2 and glob[0] == glob[-1] and glob[0] in "'\"`":
        found.append(glob := glob[1:-1])
    with suppress(ValueError):
        found += globs_for_regex(glob) if _is_regex(tool, glob) else globs_for_braces(glob)
    if tool == "bash":
        # `make deploy:*` means `make deploy` with any arguments.
        return found + [f"{each[:-2].rstrip()} *" for each in found if each.endswith(":*")]
    if tool == "web_fetch":
        return found + [each[7:].strip() for each in found if each.lower().startswith("domain:")]
    if tool == "mcp":
        return found + [re.sub("__|:|[.]", "/", each, count=1) for each in found]
    if _takes_a_path(tool):
        return found + [path for each in found for path in _path_globs(each, foreign)]
    return found


def _path_globs(glob: str, foreign: bool) -> list[str]:
    """As in .gitignore, a folder covers what is in it, and `**/` may stand for no folder."""
    found = [re.sub(r"^\./|^/(?=/)", "", glob).rstrip("/") or "/"]
    if foreign and not glob.startswith("//"):
        found.append(found[0].lstrip("/") if "/" in glob.rstrip("/") else f"*/{found[0]}")
    found += [each.replace("**/", "") for each in found]
    found += [each.removesuffix("/**") for each in found]
    return [each + end for each in found if each for end in ("", "/*")]


def _takes_a_path(tool: str) -> bool:
    return any(
        entry.get("paths") and tool in entry["tools"] for entry in rules.load("tool_names").values()
    )


def _is_regex(tool: str, glob: str) -> bool:
    if _ONLY_IN_A_REGEX.search(glob):
        return True
    return tool in ("bash", "mcp") and bool(_WORD_THEN_ANYTHING.search(glob))


def _fold_case(text: str) -> str:
    """Short flags keep their case: `git branch -d` is not `git branch -D`."""
    if text.islower():
        return text
    return _SHORT_FLAGS_OR_WORD.sub(lambda word: word[1] or word[0].lower(), text)
