"""Fills in a skill's or a command's arguments, and finds the commands and files that it embeds.

The body is split before any argument goes in, so an argument or an output never runs.
"""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from fuse_daemon.core.markdown_text import fenced_lines, prose_lines
from fuse_daemon.features.skills.skill import Skill

_EMBEDDED = re.compile(
    r"(?<!\S)!`([^`]+)`|^[ \t]*```![ \t]*\n((?:[^`]|`(?!``))*+)```", re.MULTILINE
)
# `$100` and `$1.50` are prices.
_PLACEHOLDER = re.compile(
    r"(?<!\\)\$(?:ARGUMENTS\[(\d{1,2})\]|(\d)(?!\d|[.,]\d)|(?:\{(\w+)\}|([A-Za-z_]\w*)))", re.ASCII
)
_COUNTS_FROM_ZERO = re.compile(r"\$0(?!\d|[.,]\d)|\$ARGUMENTS\[")
_MENTION = re.compile(r"(?<![^\s(])@([^\s`<>|]+)")


class EmbeddedCommand(Struct, frozen=True):
    command: str


class FilledTemplate(Struct, frozen=True):
    parts: list[str | EmbeddedCommand]
    # The paths after an `@`, which may or may not be files.
    mentions: list[str]

    @property
    def is_plain(self) -> bool:
        return not self.mentions and all(isinstance(part, str) for part in self.parts)

    def __str__(self) -> str:
        return "".join(p if isinstance(p, str) else f"!`{p.command}`" for p in self.parts)


def fill(skill: Skill, arguments: str, project: Path) -> FilledTemplate:
    values = _Values(skill, arguments, project)
    parts: list[str | EmbeddedCommand] = []
    if skill.has_files:
        parts.append(f"The files that this skill names are in {skill.directory}\n\n")
    for text, is_command in _split(skill.body):
        parts.append(EmbeddedCommand(values.in_command(text)) if is_command else values.put(text))
    if not values.all_used:
        parts.append(f"\n\nARGUMENTS: {arguments}")
    prose = "".join(part for part in parts if isinstance(part, str))
    found = (path for _, line in prose_lines(prose) for path in _MENTION.findall(line))
    mentions = dict.fromkeys(path.rstrip(".,;:!?)\"'*") for path in found)
    return FilledTemplate(parts, list(filter(None, mentions)))


def _split(body: str) -> Iterator[tuple[str, bool]]:
    at = 0
    for found in _EMBEDDED.finditer(body):
        yield body[at : found.start()], False
        yield (found[1] or found[2]).strip(), True
        at = found.end()
    yield body[at:], False


class _Values:
    def __init__(self, skill: Skill, arguments: str, project: Path) -> None:
        self._words = _words(arguments)
        self._used: set[int] = set()
        self._skill, self._arguments = skill, arguments
        self._places = {"CLAUDE_SKILL_DIR": skill.directory, "CLAUDE_PROJECT_DIR": project}
        # Newer files count from zero. One that never says `$0` is older, and starts at `$1`.
        self._first = 0 if _COUNTS_FROM_ZERO.search(skill.body) else 1

    @property
    def all_used(self) -> bool:
        return len(self._used) == len(self._words)

    def put(self, text: str) -> str:
        def value(found: re.Match[str]) -> str:
            # In a skill's code, `$1` is most often the shell's own.
            if found[2] and fenced and self._skill.kind == "skill" and not self._skill.hint:
                return found[0]
            words = self._lookup(found)
            if "ARGUMENTS" in (found[3], found[4]):
                return self._arguments
            return found[0] if words is None else " ".join(words)

        lines = []
        for line, fenced in fenced_lines(text):  # noqa: B007
            lines.append(_PLACEHOLDER.sub(value, line))
        return "".join(lines)

    def in_command(self, command: str) -> str:
        """An argument stays text, whatever quotes it stands in."""

        def value(found: re.Match[str]) -> str:
            quote = _open_quote(command[: found.start()])
            # Such as awk's `'{print $1}'`.
            if found[2] and quote == "'" and command[found.start() - 1] != "'":
                return found[0]
            if (words := self._lookup(found)) is None:
                return found[0]
            return f"{quote}{shlex.quote(' '.join(words))}{quote}" if quote else shlex.join(words)

        return _PLACEHOLDER.sub(value, command)

    def _lookup(self, found: re.Match[str]) -> list[str] | None:
        name, names = found[3] or found[4], self._skill.argument_names
        if name == "ARGUMENTS":
            self._used.update(range(len(self._words)))
            return self._words
        if name in self._places:
            return [str(self._places[name])]
        if name and name not in names:
            return None
        index = names.index(name) if name else int(found[1] or found[2]) - self._first
        if not 0 <= index < len(self._words):
            return [] if name else None
        self._used.add(index)
        return [self._words[index]]


def _words(arguments: str) -> list[str]:
    try:
        return shlex.split(arguments)
    except ValueError:  # An apostrophe, as in prose.
        return arguments.split()


def _open_quote(start: str) -> str:
    """The quote that is open at the end of a command's start."""
    quotes = [""]
    for token in re.findall(r"\\[^']|\$\(|[\"')]", start):
        if quotes[-1] == "'":
            quotes[-1] = "" if token == "'" else "'"
        elif token == "$(":
            quotes.append("")
        elif token == ")" and not quotes[-1] and quotes[1:]:
            quotes.pop()
        elif token == '"' or (token == "'" and not quotes[-1]):
            quotes[-1] = "" if quotes[-1] else token
    return quotes[-1]
