"""Reads from a command line which pushes and fetches it will make, so that its prompt names them.

A forecast grants nothing. The gate judges each transfer when it happens, and a person's yes to the
line answers for one only if the prompt showed it. A wrong forecast costs a second prompt.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import tree_sitter
import tree_sitter_bash
from msgspec import Struct

from fuse_sandbox.git import GitError, config, invocation
from fuse_sandbox.git.layout import inode, locate
from fuse_sandbox.git.transfer import ANY_BRANCH, Transfer, plan
from fuse_sandbox.view.roots import Roots, real

MAX_TRANSFERS = 8
_MAX_NESTING = 3
_BASH = tree_sitter.Language(tree_sitter_bash.language())
_COMPUTED = re.compile(r"[$`]")
_PRINTS_BRANCH = re.compile(
    r"\$\(git (?:branch --show-current|(?:rev-parse --abbrev-ref|symbolic-ref --short) HEAD)\)"
)
_CHANGES_BRANCH = {"switch", "checkout", "branch", "rebase"}


class Forecast(Struct, frozen=True):
    transfers: tuple[Transfer, ...] = ()

    def shows(self, actual: Transfer) -> bool:
        return any(_is_same(shown, actual) for shown in self.transfers)


def forecast(
    command: str, directory: Path, roots: Roots, environment: Mapping[str, str]
) -> Forecast:
    """Blocking."""
    transfers: list[Transfer] = []
    chosen: config.Values = {}
    branch = ""
    for words in _commands(command, _MAX_NESTING):
        if words[0] in ("cd", "pushd") and len(words) > 1:
            directory /= config.expanded(words[-1], environment)
        programs = [os.path.basename(word) for word in words]
        if "git" not in programs or words[0] in ("echo", "printf"):
            continue
        arguments = words[programs.index("git") + 1 :]
        if "push" in arguments and "-C" not in arguments:
            # So that the prompt names the branch, and the yes covers no other.
            arguments = ["HEAD" if _PRINTS_BRANCH.fullmatch(word) else word for word in arguments]
        if call := invocation.parse(arguments, str(directory)):
            top = real(call.directory)
            dot_gits = (folder / ".git" for folder in (top, *top.parents))
            if len(transfers) < MAX_TRANSFERS and (dot_git := next(filter(inode, dot_gits), None)):
                with suppress(OSError, GitError):
                    planned = plan(call, locate(dot_git), roots, environment, chosen, branch)
                    transfers += [transfer for _, transfer in planned if transfer]
        elif not _CHANGES_BRANCH.isdisjoint(arguments):
            branch = ANY_BRANCH
        match arguments:
            case ["remote", "add" | "set-url", name, url] if not _COMPUTED.search(url):
                chosen[f"remote.{name}.url"] = [url]
    return Forecast(tuple(transfers[:MAX_TRANSFERS]))


def _commands(line: str, nesting: int) -> Iterator[list[str]]:
    """The words of each simple command, in order. A computed word keeps its spelling."""
    tree = tree_sitter.Parser(_BASH).parse(line.encode(errors="replace"))
    nodes = [tree.root_node]
    while nodes:
        nodes += reversed((node := nodes.pop()).named_children)
        if node.type != "command":
            continue
        parts = node.children_by_field_name("name") + node.children_by_field_name("argument")
        if not (words := [_unquoted((part.text or b"").decode()) for part in parts]):
            continue
        yield words
        if nesting and len(words) > 2 and re.search(r"(^|/)(ba|da)?sh$", words[-3]):
            yield from _commands(words[-1], nesting - 1)
        elif nesting and words[0] == "eval":
            yield from _commands(" ".join(words[1:]), nesting - 1)


def _unquoted(word: str) -> str:
    with suppress(ValueError):
        [word] = shlex.split(word)
    return word


def _is_same(shown: Transfer, actual: Transfer) -> bool:
    def facts(transfer: Transfer) -> tuple[object, ...]:
        call = transfer.call
        return call.verb, call.options, transfer.layout, transfer.address, len(transfer.refs)

    return (
        facts(shown) == facts(actual)
        and (actual.to.confirmed or not shown.to.confirmed)
        and all(
            # The prompt said that a name is not known yet, but not that it forces or deletes.
            ref == happened
            or (ref == ANY_BRANCH and happened == actual.branch)
            or (_COMPUTED.search(ref) and re.fullmatch(r"\w[^:* ]*", happened))
            for ref, happened in zip(shown.refs, actual.refs, strict=True)
        )
    )
