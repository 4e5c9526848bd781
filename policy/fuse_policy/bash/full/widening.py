"""Bounds the number of shell states that are followed, by forgetting where they differ."""

from msgspec.structs import replace

from fuse_policy.arguments import COMPUTED
from fuse_policy.bash.state import ShellState

MAX_STATES = 8


def widen(shells: tuple[ShellState, ...], limit: int = MAX_STATES) -> tuple[ShellState, ...]:
    """Forgets the variable with the most values first, and the directory last."""
    shells = tuple(dict.fromkeys(shells))
    if len(shells) <= limit:
        return shells
    made = frozenset.intersection(*(shell.made for shell in shells))
    shells = tuple(replace(shell, made=made) for shell in shells)
    tables = [dict(shell.variables) for shell in shells]
    values = {name: {table.get(name) for table in tables} for name in set().union(*tables)}
    for name in sorted(values, key=lambda name: (name == "PWD", -len(values[name]), name)):
        shells = tuple(dict.fromkeys(shells))
        if len(shells) > limit and len(values[name]) > 1:
            value = None if None in values[name] else COMPUTED
            shells = tuple(shell.remember(name, value) for shell in shells)
    shells = tuple(dict.fromkeys(shells))
    if len(shells) <= limit:
        return shells
    cwd = shells[0].cwd if len({shell.cwd for shell in shells}) == 1 else None
    return (replace(shells[0], cwd=cwd, stack=()),)
