"""Expands words whose values may be partly unknown.

An unknown argument's text is the best guess at it, so that `$dir/.env` still names a secret. In
that text `$…` stands for a value that the command computes, and `$NAME` for one from the
environment.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from fuse_policy.arguments import COMPUTED, Argument
from fuse_policy.bash.expansion import Variables, expand, expand_value
from fuse_policy.bash.words import QUOTES, VARIABLE, Word, plain, protect
from fuse_policy.findings import WorkBudget

_MAX_GUESS = 4_096
_WITH_DEFAULT = re.compile(r"(\w+):?([-=?])(.*)", re.DOTALL)
_ELEMENTS = re.compile(r"(\w+)\[([@*]|0|[1-9][0-9]{0,3})\]")


def array(elements: Sequence[Argument]) -> Argument:
    """The value of an array, of `$@`, or of a substitution that prints names."""
    known = all(element.known and not element.found for element in elements)
    text = " ".join(element.text for element in elements)
    globbed = any(element.globbed for element in elements)
    return Argument(text, known, globbed=globbed, elements=tuple(elements))


def expand_word(
    word: Word, variables: Variables, cwd: str | None, budget: WorkBudget
) -> list[Argument]:
    if whole := VARIABLE.fullmatch(word.marked.lstrip(QUOTES)):
        name = plain(whole["name"])
        value = lookup(name, variables)
        keeps_words = "@" in name if whole["quoted"] else value and not value.known
        if value and (value.found or (value.swept_from and not value.known)):
            return [value]
        if value and value.elements is not None and (keeps_words or name[0] == "("):
            return list(value.elements)
    arguments = expand(word, _known(word, variables), cwd, budget)
    if all(argument.known for argument in arguments):
        return _mark_swept(arguments, word, variables)
    guesses = filter(None, re.split("[ \t\n]", _guess(word, variables)))
    return [replace(arguments[0], text=plain(guess)) for guess in guesses] or arguments


def expand_assignment(word: Word, variables: Variables, budget: WorkBudget) -> Argument:
    whole = VARIABLE.fullmatch(word.marked.partition("=")[2].lstrip(QUOTES))
    names = lookup(plain(whole["name"]), variables) if whole else None
    if names and names.elements and len(names.elements) == 1 and names.elements[0].found:
        return names.elements[0]
    value = expand_value(word, _known(word, variables), budget)
    if value.known:
        return _mark_swept([value], word, variables)[0]
    guess = plain(_guess(word, variables)).partition("=")[2]
    guess = re.sub(r"\$[A-Za-z_]\w*", COMPUTED.text, guess)
    return Argument(guess, known=False) if len(guess) < _MAX_GUESS else COMPUTED


def guessed_text(word: Word, variables: Variables) -> str:
    """The text of a heredoc or a here-string."""

    def value(found: re.Match[str]) -> str:
        known = lookup(plain(found["name"]), variables)
        return known.text if known and known.known and not known.found else COMPUTED.text

    return plain(VARIABLE.sub(value, word.marked))


def lookup(name: str, variables: Variables) -> Argument | None:
    """The value of `${name}`, where the name may carry a subscript or a default."""
    if name[:1] == "(":
        return variables.get(name, COMPUTED)
    if name in ("@", "*"):
        return variables.get("@")
    if name.isascii() and name.isdigit() and len(name) < 3 and int(name):
        return _element(variables.get("@"), int(name) - 1)
    if value := variables.get(name):
        return value if value.elements is None else _element(value, 0)
    if found := _ELEMENTS.fullmatch(name):
        value = variables.get(found[1])
        return _element(value, int(found[2])) if found[2].isdigit() else value
    if found := _WITH_DEFAULT.fullmatch(name):
        value = lookup(found[1], variables)
        if (value and value.text) or found[2] == "?":
            return value
        return Argument(re.sub(r"(?s)\$[({].*", COMPUTED.text, found[3]), known=False)
    return None


def _element(value: Argument | None, index: int) -> Argument | None:
    if value is None or value.elements is None:
        return value if index == 0 else None
    if any(element.splits for element in value.elements[:index]):
        return COMPUTED
    return value.elements[index] if index < len(value.elements) else Argument("")


def _known(word: Word, variables: Variables) -> Variables:
    names = {"HOME", *(found["name"] for found in VARIABLE.finditer(word.marked))}
    # Inside a longer word, `"$@"` would make several arguments.
    values = (
        (n, lookup(plain(n), variables)) for n in names if not n.endswith(("@", protect("@]")))
    )
    return {name: value for name, value in values if value and value.known and not value.found}


def _mark_swept(arguments: list[Argument], word: Word, variables: Variables) -> list[Argument]:
    for value in _known(word, variables).values() if word.variables else ():
        if directory := value.sweeps or value.swept_from:
            return [replace(argument, swept_from=directory) for argument in arguments]
    return arguments


def _guess(word: Word, variables: Variables) -> str:
    def shown(found: re.Match[str]) -> str:
        name = plain(found["name"])
        value = lookup(name, variables)
        from_outside = re.match(r"[A-Za-z_]\w*", name)
        if value:
            names = value.found or any(each.found for each in value.elements or ())
            text = COMPUTED.text if names else value.text[:_MAX_GUESS]
        elif from_outside and from_outside[0] not in variables:
            text = f"${from_outside[0]}"
        else:
            text = COMPUTED.text
        return protect(text) if found["quoted"] else text

    guess = VARIABLE.sub(shown, word.marked)
    home = variables.get("HOME")
    return protect(home.text) + guess[1:] if home and re.match("~(/|$)", guess) else guess
