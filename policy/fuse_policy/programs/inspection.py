"""Finds a program's entry in the tables, and applies it."""

import os
import re
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from fuse_policy.arguments import UNKNOWN, Argument
from fuse_policy.findings import Finding, Level, LimitExceeded, quote
from fuse_policy.programs import (
    archives,
    builtins,
    command_rules,
    copying,
    find,
    git,
    text,
    wipes,
    wrappers,
)
from fuse_policy.programs.effects import Effects
from fuse_policy.programs.guesses import UNKNOWN_PART
from fuse_policy.programs.table import CommandLine, ProgramEntry, programs, read_command_line
from fuse_policy.restrictions import may_match_once_complete
from fuse_policy.types import Layer

MAX_PROGRAMS = 16
_MAX_LEADING_FLAGS = 12
_SHELL_STATE = ("cd", "pushd", "popd", "read", "break", "continue")
_BENEATH = re.compile(r"(?!.*\.\.)[\w*.][\w*./-]*")


def inspect(effects: Effects, command: Sequence[Argument]) -> None:
    head, *arguments = command
    name = os.path.basename(head.text)
    program = programs("programs").get(name)
    if len(effects.programs) >= MAX_PROGRAMS:
        raise LimitExceeded(f"One segment starts more than {MAX_PROGRAMS} programs.")
    if effects.programs and name in _SHELL_STATE:
        effects.opaque("wrapped-builtin", f"The gate does not follow a wrapped {quote(name)}.")
    effects.programs.append(head.text)
    effects.spellings += spellings(name, arguments)
    if not head.fixed:
        effects.computed("computed-program", f"It is not known what {quote(head.text)} would run.")
        if effects.files.trusts_sandbox and program is None:
            wrappers.look_through(effects, arguments)
    elif "/" in head.text:
        reason = f"{quote(head.text)} is a path, so its name does not say what it is."
        effects.indirect("program-path", reason)
    elif program:
        for each in (name, *program.starts):
            if effects.files.planted(each, effects.cwd):
                reason = f"PATH finds {quote(each)} in the write roots, so it could be any program."
                effects.gray("planted-program", reason)
    if name in ("eval", "trap"):
        wrappers.evaluate(effects, name, arguments)
    if effects.files.trusts_sandbox:
        _check_unknown_arguments(effects, name, arguments)
        wrappers.follow_code_arguments(effects, name, arguments)
        wipes.check_program(effects, name, arguments)
    command_rules.apply(effects, name, arguments)
    _apply(effects, name, program, arguments)


def _check_unknown_arguments(effects: Effects, name: str, arguments: Sequence[Argument]) -> None:
    """With a rule for `npm publish`, `npm $(cat verb)` asks."""
    first = next((at for at, argument in enumerate(arguments) if not argument.known), None)
    if first is None or not effects.settings.restricting:
        return
    lead = Argument(UNKNOWN_PART.split(arguments[first].text)[0])
    if may_match_once_complete(
        effects.settings.restricting, spellings(name, [*arguments[:first], lead])
    ):
        effects.computed("computed-argument", f"An argument of {quote(name)} is not known.")


def spellings(name: str, arguments: Sequence[Argument]) -> list[str]:
    """The command with and without flags: `kubectl -n a delete` is also `kubectl delete`."""
    texts = rest = [argument.text for argument in arguments]
    found = [texts, [text for text in texts if text[:1] != "-"]]
    while len(rest) > 1 and rest[0][:1] == "-" and len(found) < _MAX_LEADING_FLAGS:
        rest = rest[1 if "=" in rest[0] or rest[1][:1] == "-" else 2 :]
        found += [rest] if rest else []
    return [" ".join([name, *words]) for words in found]


def _apply(
    effects: Effects, name: str, program: ProgramEntry | None, arguments: Sequence[Argument]
) -> None:
    if program is None:
        effects.gray("unknown-program", f"It is not known what {quote(name)} would do.")
        effects.mention_all(arguments)
        wrappers.look_through_launcher(effects, name, arguments)
        return
    # Of equal findings the first is shown, and the innermost program's says the most.
    effects.findings.insert(0, Finding(Level.READ, name, program.reason, layer=Layer.SAFELIST))
    line = read_command_line(name, program, arguments)
    if line.unvetted:
        reason = f"{quote(line.unvetted[0])} is not known to be harmless for {quote(name)}."
        effects.gray("unknown-flag", reason)
        for flag, value in line.flags:
            if flag in line.unvetted:
                effects.mention(value)
    for flag, value in line.flags:
        effects.use(program.value_roles.get(flag, "text"), value)
        if program.value_roles.get(flag) == "revision":
            git.revision(effects, value)
    if program.writes:
        effects.write(Argument("."))
    _HANDLERS[program.handler](effects, line)
    picks_lines = program.keeps_lines and all(flag in program.keeps_lines for flag, _ in line.flags)
    if picks_lines and not line.unvetted and not effects.uses_paths:
        effects.printed_names = [
            replace(name, found="some" if name.found else "", swept_from="")
            for name in effects.piped_names
        ]


def _by_roles(effects: Effects, line: CommandLine) -> None:
    roles = line.program.operands
    for position, operand in enumerate(line.operands):
        role = roles[min(position, len(roles) - 1)]
        if role == "revision":
            git.revision(effects, operand)
        elif roles[-1] in ("write", "none") and not operand.fixed:
            # It may be several words, and the second would change something.
            effects.use(roles[-1], operand)
        else:
            effects.use(role, operand)


def _git(effects: Effects, line: CommandLine) -> None:
    outer, effects.cwd = effects.cwd, git.enter(effects, line)
    # After an unlisted option, the subcommand may be any of the next few words.
    unsure = line.unvetted and effects.files.trusts_sandbox
    for at, verb in enumerate(line.operands[: _MAX_LEADING_FLAGS if unsure else 1]):
        arguments = line.operands[at + 1 :]
        name = f"git {verb.text}"
        effects.spellings += spellings(name, arguments)
        command_rules.apply(effects, name, arguments)
        git.output(effects, arguments)
        if effects.files.trusts_sandbox:
            _check_unknown_arguments(effects, name, arguments)
            wrappers.follow_code_arguments(effects, name, arguments)
        _apply(effects, name, programs("git").get(verb.text), arguments)
        if verb.text in programs("git"):
            break
    first, *paths = line.arguments or [UNKNOWN]
    if first.text == "ls-files" and all(p.known and _BENEATH.fullmatch(p.text) for p in paths):
        effects.printed_names = [Argument(".", found="some" if paths else "all")]
    effects.cwd = outer


_HANDLERS: dict[str, Callable[[Effects, CommandLine], None]] = {
    "": _by_roles,
    "git": _git,
    "find": find.find,
    **archives.HANDLERS,
    **builtins.HANDLERS,
    **copying.HANDLERS,
    **git.HANDLERS,
    **text.HANDLERS,
    **wrappers.HANDLERS,
}
