"""Follows how assignments and builtins change a shell's variables and arrays."""

import os
import re
from collections.abc import Sequence

from msgspec.structs import replace

from fuse_policy.arguments import COMPUTED, Argument
from fuse_policy.bash.expansion import Variables
from fuse_policy.bash.full.values import array, expand_assignment, expand_word
from fuse_policy.bash.state import ShellState
from fuse_policy.bash.syntax import FullWord
from fuse_policy.bash.words import Word
from fuse_policy.programs.effects import Effects

DECLARATIONS = ("export", "local", "declare", "typeset", "readonly")
_TAKE_VARIABLE_NAMES = (*DECLARATIONS, "let", "test", "[", "[[", "read", "unset", "wait", "mapfile")
_COMMAND_IN_SUBSCRIPT = re.compile(r"\w\[[^\]]{0,200}(?:\$\(|`)|^\w+=\(.*(?:\$\(|`)")


def assign(shell: ShellState, word: Word, outputs: Variables, effects: Effects) -> ShellState:
    """The state after `name=value`, `name+=value`, `name[key]=value` or `name=(…)`."""
    name = re.split(r"[\[+=]", word.raw)[0]
    operator = word.raw[len(name)]
    variables = {**dict(shell.variables), **outputs}
    budget, old = effects.files.budget, variables.get(name)
    effects.sets_variable(name)
    if isinstance(word, FullWord) and word.elements is not None:
        new = [a for each in word.elements for a in expand_word(each, variables, shell.cwd, budget)]
        check_subscripts(effects, new)
        kept = old.elements if old else None
        if name in word.assigned or (operator == "+" and kept is None):
            return shell.remember(name, COMPUTED)
        return shell.remember(name, array([*(kept or ()), *new] if operator == "+" else new))
    value = expand_assignment(word, variables, budget)
    check_subscripts(effects, [value])
    if operator == "+" and old and old.elements is None:
        value = replace(value, text=old.text + value.text, known=old.known and value.known)
    elif operator != "=" or (old and old.elements is not None):
        value = COMPUTED
    return shell.remember(name, value)


def check_subscripts(effects: Effects, values: Sequence[Argument]) -> None:
    """Bash runs the command in the text `a[$(x)]` wherever it reads that as a name or a number."""
    if any(_COMMAND_IN_SUBSCRIPT.search(value.text) for value in values):
        effects.opaque("evaluated-subscript", "Bash may run the text in this subscript.")


def check_parameters(effects: Effects, names: Sequence[str], variables: Variables) -> None:
    """Looks for secrets in what `${name}` reads, and for expansions that run code."""
    for name in names:
        found = re.match(r"([!#]?)(\w*)(.*)", name, re.DOTALL)
        assert found
        prefix, variable, rest = found.groups()
        if rest.endswith("@P"):
            effects.opaque("prompt-expansion", "`@P` runs the commands in a variable's value.")
        if prefix == "!" and variable and rest not in ("*", "@", "[@]", "[*]"):
            target = variables.get(variable, COMPUTED)
            if not target.known:
                effects.prints_environment()
            variable = target.text
        if variable not in variables:
            effects.reads_variable(variable)


def after_command(shell: ShellState, command: Sequence[Argument], effects: Effects) -> ShellState:
    """The changes that `state.after_builtin` does not follow."""
    name, *texts = [argument.text for argument in command] or [""]
    if name in _TAKE_VARIABLE_NAMES or (name == "printf" and "-v" in texts):
        check_subscripts(effects, [a for a in command if a.known or name != "[["])
    positional = dict(shell.variables).get("@")
    match name, texts:
        case "shift", _:
            elements = positional.elements if positional else None
            count = int(texts[0]) if texts and re.fullmatch("[0-9]{1,3}", texts[0]) else 1
            followed = elements and count <= len(elements) and texts in ([], [str(count)])
            if not elements or not followed or any(each.splits for each in elements[:count]):
                return shell.remember("@", None)
            return shell.remember("@", array(elements[count:]))
        case "set", ["--", *_]:
            check_subscripts(effects, command)
            return shell.remember("@", array(command[2:]))
        case "set", _ if not re.fullmatch(r"(?:[-+]\w*o \w+ |[-+]\w+ )*", " ".join([*texts, ""])):
            return shell.remember("@", None)
        case "mkdir", _:
            paths = filter(None, map(effects.path, command[1:]))
            return replace(shell, made=shell.made | set(map(os.path.normpath, paths)))
        case "read" | "mapfile" | "readarray" | "getopts", _:
            # The variable holds the command's own input now, not a secret from the environment.
            for text in filter(str.isidentifier, texts):
                shell = shell.remember(text, COMPUTED)
    removes = {"rm", "rmdir", "mv", "chmod"} & set(map(os.path.basename, effects.programs))
    return replace(shell, made=frozenset()) if removes else shell
