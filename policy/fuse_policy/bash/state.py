"""What is known of a shell at one point: its directory and variables, and what changes them."""

import os
import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from fuse_policy.arguments import UNKNOWN, Argument
from fuse_policy.files import PathChecker
from fuse_policy.types import Place

_SETS_VARIABLES = {
    *("read", "export", "declare", "typeset", "local", "readonly", "unset", "mapfile", "readarray"),
    *("getopts", "let", "printf", "wait"),
}


class ShellState(Struct, frozen=True):
    # As `pwd` would print it, links and all. None if it is not known.
    cwd: str | None
    variables: frozenset[tuple[str, Argument]]
    # The top of the `pushd` stack, as far down as it is known.
    stack: tuple[Argument, ...] = ()
    # Directories that the command has made, so that `cd` to one succeeds.
    made: frozenset[str] = frozenset()

    @classmethod
    def fresh(cls, place: Place, cwd: str | None) -> "ShellState":
        known = {"HOME": place.home, "FUSE_SCRATCH": place.scratch, "PWD": cwd}
        return cls(cwd, frozenset((name, Argument(text)) for name, text in known.items() if text))

    def assign(self, name: str, value: Argument) -> "ShellState":
        return self.remember(name, value if value.known else None)

    def remember(self, name: str, value: Argument | None) -> "ShellState":
        """Like `assign`, but keeps an unknown value too, for what its text suggests."""
        others = {pair for pair in self.variables if pair[0] != name}
        return replace(self, variables=frozenset(others | {(name, value)} if value else others))

    def enter(self, directory: str | None) -> "ShellState":
        value = Argument(directory) if directory else UNKNOWN
        left = self.assign("OLDPWD", dict(self.variables).get("PWD", UNKNOWN))
        return replace(left, cwd=directory).assign("PWD", value)


def after_builtin(
    shell: ShellState, command: Sequence[Argument], files: PathChecker, settled: bool
) -> tuple[tuple[ShellState, ...], tuple[ShellState, ...]]:
    """The shells after the command succeeds, and after it fails."""
    name, *texts = [argument.text for argument in command] or [""]
    if name == "exit" and re.fullmatch("[0-9]{0,3}", " ".join(texts)):
        return (), ()
    if name in ("cd", "pushd", "popd"):
        return _change_directory(shell, name, command[1:], files, settled)
    if name in _SETS_VARIABLES:
        for text in texts:
            shell = shell.assign(re.split(r"\+?=", text)[0], UNKNOWN)
    return (shell,), (shell,)


def _change_directory(
    shell: ShellState, name: str, arguments: Sequence[Argument], files: PathChecker, settled: bool
) -> tuple[tuple[ShellState, ...], tuple[ShellState, ...]]:
    target, stack = _destination(shell, name, arguments)
    relative = not target.text.startswith("/")
    if not target.known or target.text[:1] in ("-", "+") or (relative and shell.cwd is None):
        lost = replace(shell, stack=()).enter(None)
        # With an option such as -n it may not move at all, and so not set OLDPWD.
        return (lost.assign("OLDPWD", UNKNOWN),), (replace(shell, stack=()),)
    path = os.path.join(shell.cwd or "/", target.text)
    # Bash drops `link/..` as text, and follows the link only if that fails.
    logical, physical = "/" + os.path.normpath(path).lstrip("/"), files.resolve(path)
    entered = [logical] if files.resolve(logical) == physical else [logical, physical]
    # The sandbox has the write roots, but maybe not what else exists out here.
    sure = settled and not files.is_foreign(path) and os.access(f"{path}/.", os.X_OK)
    made = logical in shell.made or (logical == "/tmp" and files.trusts_sandbox)
    succeeded = tuple(map(replace(shell, stack=stack).enter, entered))
    return succeeded, () if made or (sure and target.fixed) else (replace(shell, stack=()),)


def _destination(
    shell: ShellState, name: str, arguments: Sequence[Argument]
) -> tuple[Argument, tuple[Argument, ...]]:
    """Where `cd`, `pushd` or `popd` goes, and the stack afterwards."""
    variables = dict(shell.variables)
    match name, [argument.text for argument in arguments]:
        case "cd", []:
            return variables.get("HOME", UNKNOWN), shell.stack
        case "cd", ["-"]:
            return variables.get("OLDPWD", UNKNOWN), shell.stack
        case "cd", [_] | ["--", _]:
            return arguments[-1], shell.stack
        case "pushd", [_]:
            return arguments[0], (Argument(shell.cwd) if shell.cwd else UNKNOWN, *shell.stack)
        case "popd", [] if shell.stack:
            return shell.stack[0], shell.stack[1:]
    return UNKNOWN, ()
