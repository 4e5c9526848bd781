"""Loads the program tables, and uses them to split arguments into flags and operands."""

from collections.abc import Mapping, Sequence
from functools import cache
from re import findall

from msgspec import Struct, field

from fuse_policy import rules
from fuse_policy.arguments import Argument

# Often left unquoted. Whatever bash makes of one is still that flag, with a file's name.
_TAKES_A_GLOB = ("--include=", "--exclude=", "--exclude-dir=", "--glob=")


class ProgramEntry(Struct, frozen=True):
    reason: str
    # Each flag as typed, with "" for no value, "=" for one, or "?" for an attached one.
    flags: Mapping[str, str]
    value_roles: Mapping[str, str]
    operands: tuple[str, ...]
    handler: str
    any: bool
    raw: bool
    ordered: bool
    writes: bool
    skip: int
    verbs: tuple[str, ...]
    keeps_lines: frozenset[str]
    starts: tuple[str, ...]


class CommandLine(Struct):
    name: str
    program: ProgramEntry
    arguments: Sequence[Argument]
    flags: list[tuple[str, Argument]] = field(default_factory=list)
    operands: list[Argument] = field(default_factory=list)
    # Flags that are not listed, and arguments that might turn out to be flags.
    unvetted: list[str] = field(default_factory=list)

    def values(self, *names: str) -> list[Argument]:
        return [value for name, value in self.flags if name in names]

    def has(self, *names: str) -> bool:
        return bool(self.values(*names))


@cache
def programs(table: str) -> dict[str, ProgramEntry]:
    found: dict[str, ProgramEntry] = {}
    for key, entry in rules.load(table).items():
        flags = {
            f"-{letter}": {"": "", ":": "=", "::": "?"}[colons]
            for letter, colons in findall(r"([^:])(:*)", entry.get("short", ""))
        }
        for flag in (*entry.get("long", "").split(), "version", "help"):
            flags[f"--{flag.rstrip('=?')}"] = flag[-1] if flag[-1] in "=?" else ""
        if table == "git":
            del flags["--help"]  # It starts a manual viewer.
        program = ProgramEntry(
            entry["reason"],
            flags,
            {f: role for role, names in entry.get("values", {}).items() for f in names.split()},
            tuple(entry.get("operands", "text").split()),
            entry.get("handler", ""),
            any=entry.get("any", False),
            raw=entry.get("raw", False),
            ordered=entry.get("ordered", False),
            writes=entry.get("writes", False),
            skip=entry.get("skip", 0),
            verbs=tuple(entry.get("verbs", ())),
            keeps_lines=frozenset(entry.get("keeps_lines", "").split()),
            starts=tuple(entry.get("starts", "").split()),
        )
        found |= dict.fromkeys(entry.get("names", key).split(), program)
    return found


@cache
def trusted_names() -> frozenset[str]:
    """The programs that an allowed command may look up on PATH."""
    table = programs("programs")
    return frozenset(table).union(*(program.starts for program in table.values()))


def read_command_line(
    name: str, program: ProgramEntry, arguments: Sequence[Argument]
) -> CommandLine:
    """Splits flags from operands as GNU getopt does, but an abbreviation counts as unlisted."""
    line = CommandLine(name, program, arguments)
    if program.any or program.raw:
        line.operands += arguments
        return line
    rest = iter(arguments)
    for argument in rest:
        text = argument.text
        if not argument.known:
            line.unvetted.append(text)
        if text == "--" and argument.known:
            break
        if not argument.known or text == "-" or not text.startswith("-"):
            line.operands.append(argument)
            if program.ordered:
                break
            continue
        if argument.globbed and not text.startswith(_TAKES_A_GLOB):
            line.unvetted.append(text)
        for flag, attached in _flags_in(text, program):
            takes = program.flags.get(flag)
            value = Argument(attached or "")
            if takes == "=" and attached is None:
                value = next(rest, value)
            if takes is None or (attached and not takes):
                line.unvetted.append(flag)
            elif value.splits or value.globbed or value.found:
                line.unvetted.append(value.text)
            line.flags.append((flag, value))
    line.operands += rest
    return line


def _flags_in(text: str, program: ProgramEntry) -> list[tuple[str, str | None]]:
    if text.startswith("--"):
        flag, equals, attached = text.partition("=")
        return [(flag, attached if equals else None)]
    found: list[tuple[str, str | None]] = []
    for at, letter in enumerate(text[1:], 2):
        flag = "-#" if letter.isdigit() and f"-{letter}" not in program.flags else f"-{letter}"
        if program.flags.get(flag):
            return [*found, (flag, text[at:] or None)]
        found.append((flag, None))
    return found
