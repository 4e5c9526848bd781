"""With `trust_sandbox`, withdraws a finding where the whole command shows it to be needless."""

import os
import re
from collections.abc import Sequence

from fuse_policy.bash.step import CommandStep, Execution
from fuse_policy.files.tracked import lacks_branch
from fuse_policy.programs.effects import SECRET_VARIABLE

_VALUE = r"\$(?:\w+|\{\w+(?::?[-+]\w*)?\})"
_IS_SET = rf'(?:! )?-[nz] "{_VALUE}"'
_IS_SET_UNQUOTED = rf'(?:! )?-[nz] "?{_VALUE}"?'
_PRESENCE_TEST = re.compile(
    rf"test {_IS_SET}|\[ {_IS_SET} \]"
    rf"|\[\[ {_IS_SET_UNQUOTED}(?: (?:&&|\|\|) {_IS_SET_UNQUOTED})* \]\]"
)
# A trace prints the value, and so may a function or an alias that stands in for `test`.
_SHOWS_OPERANDS = re.compile(
    r"(?:set|sh)(?: +[-+]?\w+){0,8} +-\w*x|xtrace|(?:test|\[) *\( *\)|\b(?:function|alias|enable)\b"
)
_SEARCH = re.compile(r"e?grep (?:-[iEFw]+ )*(\^?\w+=?(?:\\?\|\^?\w+=?)*)")
_RESET_BRANCH = re.compile(
    r"git (?:checkout (?:-q )?-B|switch (?:-q )?-C) (\w[\w./-]*)(?: \w[\w./~^-]*)?(?: -q)?"
)
_STEPS_PER_LOOKUP = 50


def exempt(command: str, steps: Sequence[CommandStep]) -> None:
    for at, step in enumerate(steps):
        rules = {finding.rule for finding in step.findings}
        if "secret-variable" in rules and _only_tests_presence(step, command):
            _withdraw(step, "secret-variable", "It only tests whether a variable is set.")
        if "print-environment" in rules and _searches_plain_environment(steps, at, command):
            _withdraw(step, "print-environment", "The sandbox's environment holds no secret.")
        if "git-discard-all" in rules and all(
            _makes_branch(run, steps[:at], command) for run in step.runs
        ):
            _withdraw(step, "git-discard-all", "It makes a branch that does not exist yet.")


def _withdraw(step: CommandStep, rule: str, reason: str) -> None:
    for run in step.runs:
        run.effects.findings[:] = [each for each in run.effects.findings if each.rule != rule]
        run.effects.gray(rule, reason)


def _only_tests_presence(step: CommandStep, command: str) -> bool:
    return (
        bool(_PRESENCE_TEST.fullmatch(" ".join(word.raw for word in step.words)))
        and not step.redirects
        and not _SHOWS_OPERANDS.search(command)
    )


def _searches_plain_environment(steps: Sequence[CommandStep], at: int, command: str) -> bool:
    """`env | grep WORD`. Only `pass_env` or a sourced file can put a secret there."""
    step = steps[at]
    if at + 1 == len(steps) or step.runs[0].effects.settings.passed_variables:
        return False
    following = steps[at + 1]
    search = _SEARCH.fullmatch(" ".join(word.text for word in following.words))
    return (
        step.text in ("env", "printenv")
        and command[step.span[1] : following.span[0]].strip() == "|"
        and search is not None
        and not SECRET_VARIABLE.search(search[1].upper())
        and not any(word.text in ("source", ".") for each in steps for word in each.words[:1])
    )


def _makes_branch(run: Execution, earlier: Sequence[CommandStep], command: str) -> bool:
    """`git checkout -B NAME`, in a repository of the workspace that has no such branch."""
    files, cwd = run.effects.files, run.effects.cwd
    found = _RESET_BRANCH.fullmatch(" ".join(argument.text for argument in run.command))
    if not found or "GIT_" in command or not all(argument.fixed for argument in run.command):
        return False
    # An earlier segment that names the branch may make it.
    if any(
        not argument.known or re.split(":|refs/heads/", argument.text)[-1] == found[1]
        for step in earlier
        for each in step.runs
        if "git" in each.effects.programs
        for argument in each.command
    ):
        return False
    files.budget.spend(_STEPS_PER_LOOKUP)
    if cwd is None or not os.path.isdir(cwd) or files.is_foreign(cwd):
        return False
    return lacks_branch(found[1], files.resolve(cwd))
