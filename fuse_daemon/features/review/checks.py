"""Finds the test and build commands in a command line, and whose exit status it reports."""

import re
import tomllib
from collections.abc import Iterator
from importlib.resources import files

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_TABLE = tomllib.loads(files(__package__).joinpath("checks.toml").read_text())
_FOLDER = r"(?:\S*/)?"
_CHECK = re.compile(
    rf"(?:{_FOLDER}(?:{'|'.join(_TABLE['launchers'])}) ){{,4}}"
    rf"{_FOLDER}(?:{'|'.join(_TABLE['commands'])})(?: |$)"
)
_IDLE = frozenset(_TABLE["idle"])
_BASH = Language(tree_sitter_bash.language())
_MATCHED_CHARACTERS = 200
_SEQUENCES = ("program", "subshell", "compound_statement")


def checks_in(line: str, exit_code: int | None) -> Iterator[tuple[str, str]]:
    """Yields each check with its result, as far as the line's exit code proves one."""
    waiting = [Parser(_BASH).parse(line.encode(errors="replace")).root_node]
    while waiting:
        node = waiting.pop()
        waiting += reversed(node.named_children)
        if node.type == "command" and (name := node.child_by_field_name("name")):
            words = (name, *node.children_by_field_name("argument"))
            text = " ".join((word.text or b"").decode() for word in words)
            if _CHECK.match(text[:_MATCHED_CHARACTERS]) and _IDLE.isdisjoint(text.split()):
                yield text, _result(node, exit_code, "pipefail" in line)


def _result(node: Node, exit_code: int | None, pipefail: bool) -> str:
    if exit_code is None:
        return "unfinished"
    # Whether a failure of the line can also be that of a command which runs after this one.
    shared = False
    while parent := node.parent:
        rest = [n for n in parent.children if n.start_byte >= node.end_byte]
        later = [n.type for n in rest if n.type not in (";", "comment", ")", "}")]
        if parent.type == "list" or (parent.type == "pipeline" and pipefail):
            if any(child.type == "||" for child in parent.children):
                return "unknown"
            shared |= bool(later)
        elif parent.type != "redirected_statement" and (
            later or parent.type not in (*_SEQUENCES, "pipeline")
        ):
            return "unknown"
        node = parent
    return "passed" if exit_code == 0 else "unknown" if shared else "failed"
