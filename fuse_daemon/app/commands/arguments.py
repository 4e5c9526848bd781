"""Command-line parsing for the daemon's commands."""

import argparse
from typing import Any


class CommandParser(argparse.ArgumentParser):
    """Also takes each long flag with one dash, as the Go tool did."""

    def __init__(self, prog: str, **options: Any) -> None:
        super().__init__(prog, allow_abbrev=False, **options)

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        action = super().add_argument(*names, **options)
        for name in names:
            if name.startswith("--"):
                self._option_string_actions[name[1:]] = action
        return action


def add_verb(
    verbs: "argparse._SubParsersAction[CommandParser]", name: str, run: object, purpose: str
) -> CommandParser:
    """Adds a subcommand. The parsed options hold its function as `run`."""
    verb = verbs.add_parser(name, help=purpose, description=purpose)
    verb.set_defaults(run=run)
    return verb
