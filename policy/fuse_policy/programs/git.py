"""Git's global options, and the subcommands that list or change depending on their operands."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise

from msgspec.structs import replace

from fuse_policy.arguments import UNKNOWN, Argument
from fuse_policy.findings import Finding, Level
from fuse_policy.programs.copying import remove
from fuse_policy.programs.effects import Effects
from fuse_policy.programs.table import CommandLine
from fuse_policy.types import Concern, Layer, Mode

_FORCED = Finding(
    Level.FORCED, "forced-push", "This push may overwrite or delete remote history.", Concern.PUSH
)
_LISTS = ("-l", "--list", "--contains", "--no-contains", "--merged", "--no-merged", "--points-at")
_EXCLUSION = re.compile(r":(?:[!^]|\(exclude\))(?!.*\.\.)")
_REMOTE = re.compile(r"[A-Za-z0-9_][\w-]*")


def enter(effects: Effects, line: CommandLine) -> str | None:
    """Judges the options before the subcommand. Returns the directory that it runs in."""
    texts = [argument.text for argument in line.arguments]
    settings = line.values("-c")
    if settings:
        effects.gray("git-setting", "A git setting can make git run any program.")
    aliased = any(not s.known or s.text.lower().startswith("alias.") for s in settings)
    computed = not all(verb.fixed for verb in line.operands[:1])
    if effects.files.trusts_sandbox and not line.unvetted:
        texts = [verb.text for verb in line.operands[:1]]
    if aliased or computed or ((settings or line.unvetted) and "push" in texts):
        reason = "The options hide what git would do, and it may be a forced push."
        effects.note(Finding(Level.FORCED, "git-hidden", reason, Concern.PUSH))
    if line.unvetted:
        # An unlisted option may take a value, so the subcommand is not certain either.
        effects.unproven("git-option", "The gate does not follow this option of git's.")
    cwd = effects.cwd
    for directory in line.values("-C"):
        cwd = os.path.join(cwd, directory.text) if cwd and directory.known else None
    if cwd is None or _in_bare_repository(effects.files.resolve(cwd)):
        effects.gray("git-elsewhere", "Git may take its settings from a planted repository here.")
    effects.uses_paths = True
    return cwd


def _in_bare_repository(directory: str) -> bool:
    """Any folder with a HEAD can pass for a repository, and its config can name programs."""
    while directory != "/" and not os.path.lexists(f"{directory}/.git"):
        if os.path.lexists(f"{directory}/HEAD") and not directory.endswith("/.git"):
            return True
        directory = os.path.dirname(directory)
    return False


def output(effects: Effects, arguments: Sequence[Argument]) -> None:
    """Judges `--output` as a redirect, so that a rule for `git *` cannot write anywhere."""
    for argument, following in pairwise([*arguments, UNKNOWN]):
        flag, equals, value = argument.text.partition("=")
        if flag == "--output":
            effects.redirect_output(replace(argument, text=value) if equals else following)


def revision(effects: Effects, operand: Argument) -> None:
    if effects.files.trusts_sandbox and operand.fixed and _EXCLUSION.match(operand.text):
        return
    effects.mention(operand)
    path = effects.path(operand)
    # `git diff` compares any two trees that are outside the repository.
    if path is None or effects.files.is_foreign(path):
        effects.use("tree", operand)


def _grep(effects: Effects, line: CommandLine) -> None:
    for operand in line.operands[0 if line.has("-e") else 1 :]:
        revision(effects, operand)


def _names(effects: Effects, line: CommandLine) -> None:
    if line.operands and not line.has(*_LISTS):
        _changes(effects, line)


def _verb(effects: Effects, line: CommandLine) -> None:
    # `git stash -p list` stashes a file named list.
    first = line.arguments[0].text if line.operands else ""
    if first not in line.program.verbs:
        _changes(effects, line)


def _config(effects: Effects, line: CommandLine) -> None:
    texts = [operand.text for operand in line.operands]
    one_key = len(texts) == 1 and "." in texts[0] and line.operands[0].fixed
    reads = line.has("--get", "--get-all", "--get-regexp", "--list", "-l")
    if not (reads or one_key or (texts[:1] in (["get"], ["list"]) and len(texts) < 3)):
        _changes(effects, line)


def _unstage(effects: Effects, line: CommandLine) -> None:
    if not line.has("-S", "--staged"):
        effects.gray("git-change", "It discards the uncommitted changes to these files.")


def _remove(effects: Effects, line: CommandLine) -> None:
    for operand in () if line.has("--cached") else line.operands:
        if effects.files.trusts_sandbox and operand.text.startswith(":"):
            # `:/` is the whole work tree, and `:!a` all but one file.
            remove(effects, UNKNOWN, recursive=True)
        if re.search(r"^:|[*?[]", operand.text):
            operand = Argument(operand.text, known=False)  # Git expands it.
        remove(effects, operand, recursive=line.has("-r"))


def _commit(effects: Effects, line: CommandLine) -> None:
    effects.gray("git-commit", line.program.reason)
    for operand in line.operands:
        revision(effects, operand)


def _push(effects: Effects, line: CommandLine) -> None:
    remote, refspecs = line.operands[:1], line.operands[1:]
    if line.unvetted or any(not r.fixed or r.text[:1] in ("+", ":") for r in line.operands):
        effects.note(_FORCED)
    named = all(_REMOTE.fullmatch(operand.text) for operand in remote)
    named &= not any("*" in refspec.text for refspec in refspecs)
    if effects.settings.mode is Mode.AUTO and effects.settings.allow_push and named:
        reason = "`allow_push` allows it."
        effects.note(Finding(Level.WRITE, "allow_push", reason, Concern.PUSH, Layer.RULES))
    else:
        effects.note(Finding(Level.GRAY, "push", line.program.reason, Concern.PUSH))


def _changes(effects: Effects, line: CommandLine) -> None:
    effects.gray("git-change", f"This form of `{line.name}` changes the repository.")


HANDLERS = {
    "git-grep": _grep,
    "git-names": _names,
    "git-verb": _verb,
    "git-config": _config,
    "git-unstage": _unstage,
    "git-remove": _remove,
    "git-commit": _commit,
    "git-push": _push,
}
