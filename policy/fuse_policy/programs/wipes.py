"""Ways to empty the workspace or HOME other than `rm -r`, which `trust_sandbox` must not allow."""

import os
import re
from collections.abc import Sequence

from msgspec.structs import replace

from fuse_policy.arguments import COMPUTED, UNKNOWN, Argument
from fuse_policy.findings import Finding, Level
from fuse_policy.programs.effects import Effects
from fuse_policy.programs.guesses import likely_path, may_be_a_wipe
from fuse_policy.sensitive import inside

# Programs that remove or empty their operands, each with the flag that this takes, if any.
_DESTROYS_OPERANDS = {
    **dict.fromkeys(("unlink", "shred", "truncate", "rimraf", "trash", "trash-put"), ""),
    "tar": "--remove-files",
    "zip": "-[a-zA-Z]*m[a-zA-Z]*|--move",
    "rsync": "--remove-(source|sent)-files",
}
_TAKES_A_VALUE = re.compile(r"--(exclude|include|filter|rsh|directory|\w+-from|\w+-dest)|-[efC]")


def check_program(effects: Effects, name: str, arguments: Sequence[Argument]) -> None:
    if name == "ls" and all(re.fullmatch(r"-[1aA]+|\./?", each.text) for each in arguments):
        effects.printed_names = [replace(COMPUTED, swept_from=effects.cwd or "")]
    if name not in _DESTROYS_OPERANDS:
        return
    flags = [argument.text for argument in arguments if argument.text.startswith("-")]
    operands = [
        argument
        for before, argument in zip([UNKNOWN, *arguments], arguments, strict=False)
        if not argument.text.startswith("-") and not _TAKES_A_VALUE.fullmatch(before.text)
    ]
    if name == "rsync" and operands:
        if any(re.fullmatch("-[a-zA-Z]*n[a-zA-Z]*|--dry-run", flag) for flag in flags):
            return
        target = operands.pop()
        if any(flag.startswith("--del") and flag != "--delay-updates" for flag in flags):
            _check_mirror(effects, operands, target)
    needed = _DESTROYS_OPERANDS[name]
    if not needed or any(re.fullmatch(needed, flag) for flag in flags):
        for operand in operands:
            path = effects.path(operand) if operand.found != "some" else None
            _ask(effects, _swept_directory(effects, operand) or path)


def check_removal(effects: Effects, target: Argument) -> None:
    """A loop may pass over some of the files, so this asks where `rm -r *` is denied."""
    if target.swept_from:
        _ask(effects, _swept_directory(effects, target))


def check_move(effects: Effects, source: Argument, target: Argument) -> None:
    """`mv * /tmp` empties the directory, and `mv * old/` does not."""
    if not (directory := _swept_directory(effects, source)):
        return
    path = effects.path(target)
    # In a loop, a computed target is most often the file's new name.
    if path is None and not source.sweeps:
        path = likely_path(target, effects.cwd, effects.files)
    if path is None or not inside(effects.files.resolve(path), directory):
        _ask(effects, directory)


def _swept_directory(effects: Effects, argument: Argument) -> str | None:
    """The directory, if the argument is one of all the files in it."""
    directory, path = argument.sweeps or argument.swept_from, effects.path(argument)
    if not directory:
        return None
    real = effects.files.resolve(directory)
    if not path:
        return None if argument.known else real
    in_it = effects.files.resolve(os.path.dirname(path.rstrip("/"))) == real
    # `$name.bak` is made from a file's name, but is another file.
    return real if in_it and os.path.lexists(path) else None


def _check_mirror(effects: Effects, sources: Sequence[Argument], target: Argument) -> None:
    """`rsync --delete a/ b` empties `b`. Without the slash it empties `b/a`."""
    path = effects.path(target)
    if path is None and may_be_a_wipe(target, True, effects.cwd, effects.files):
        reason = "It deletes files in a directory, and it is not known which that is."
        effects.note(Finding(Level.ASK, "unknown-removal", reason))
    for source in sources if path else ():
        name = os.path.basename(source.text) if source.known else ""
        _ask(effects, os.path.join(path or "", name))


def _ask(effects: Effects, path: str | None) -> None:
    if path and (wipe := effects.files.wipes(effects.files.resolve(path))):
        effects.note(replace(wipe, level=Level.ASK))
