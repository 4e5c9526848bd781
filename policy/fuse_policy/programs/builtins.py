"""Checks programs such as `printf`, `test` and `set`, which are harmless in most forms."""

import re
from itertools import pairwise

from fuse_policy.programs.effects import Effects
from fuse_policy.programs.table import CommandLine

_ARITHMETIC = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")
_ERROR_OPTIONS = re.compile(r"(?:[-+](?:[euxvE]+|[euxvE]*o (?:pipefail|errexit|nounset|xtrace)) )+")


def _printf(effects: Effects, line: CommandLine) -> None:
    leading = line.operands[: 2 if line.operands and line.operands[0].text == "--" else 1]
    for argument in leading:
        if not argument.fixed or re.search(r"^-v|%[^a-zA-Z%]*[hjlLtz]*n", argument.text):
            effects.gray("variable", "This `printf` may set a variable.")


def _test(effects: Effects, line: CommandLine) -> None:
    # Bash evaluates the subscript in `-v 'a[$(x)]'`, and in any number that `[[` compares.
    operands = line.operands
    evaluates = any(operand.text in ("-v", "-R") for operand in operands)
    if line.name == "[[":
        compares = any(operand.text in _ARITHMETIC for operand in operands)
        evaluates |= compares and not all(
            operand.fixed and re.fullmatch(r"-[a-z]{1,2}|-?[0-9]+|&&|\|\||!|\]\]", operand.text)
            for operand in operands
        )
        evaluates |= any(
            _compares(a.text, b.text) or _compares(b.text, a.text) for a, b in pairwise(operands)
        )
    else:
        evaluates |= any(operand.splits for operand in operands)
        evaluates |= any(
            not a.known and (not b.known or "[" in b.text) for a, b in pairwise(operands)
        )
    if evaluates:
        effects.gray("evaluating-test", "This test may evaluate its operand as shell code.")


def _compares(operator: str, operand: str) -> bool:
    """Whether arithmetic meets something other than a number, such as `-x`, a negated variable."""
    return operator in _ARITHMETIC and not operand.lstrip("-").isdigit()


def _read(effects: Effects, line: CommandLine) -> None:
    for operand in line.operands:
        effects.sets_variable(operand.text if operand.fixed else f"${operand.text}")


def _set(effects: Effects, line: CommandLine) -> None:
    if not line.operands:
        effects.prints_environment()
    elif not _ERROR_OPTIONS.fullmatch("".join(f"{operand.text} " for operand in line.operands)):
        effects.gray("shell-option", "It changes how the shell reads later commands.")


def _printenv(effects: Effects, line: CommandLine) -> None:
    if not line.operands or not all(operand.fixed for operand in line.operands):
        effects.prints_environment()
    for operand in line.operands:
        effects.reads_variable(operand.text.upper())


def _date(effects: Effects, line: CommandLine) -> None:
    for operand in line.operands:
        effects.use("text" if operand.text.startswith("+") else "none", operand)


def _ps(effects: Effects, line: CommandLine) -> None:
    if line.name == "ps" and any(o.text.isalnum() and "e" in o.text for o in line.operands):
        effects.prints_environment()


HANDLERS = {
    "printf": _printf,
    "test": _test,
    "read": _read,
    "set": _set,
    "printenv": _printenv,
    "date": _date,
    "ps": _ps,
}
