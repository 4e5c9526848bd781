"""`fuse sandbox run -- COMMAND…`: lets the user try this directory's sandbox by hand."""

import argparse
import math
import os
import shlex
from pathlib import Path

import anyio

from fuse_daemon.app.commands.arguments import CommandParser
from fuse_daemon.app.commands.console import load_and_warn, tell
from fuse_daemon.core.config.load import home_of
from fuse_daemon.core.errors import FuseError
from fuse_daemon.features.workspace.standalone import open_workspace
from fuse_proto.text import printable


def main(argv: list[str]) -> int:
    parser = CommandParser(
        "fuse sandbox",
        usage="fuse sandbox run -- COMMAND…",
        description="Runs a command, confined as the model's would be here, with no gate. "
        "A single argument is a line for bash.",
    )
    parser.add_argument("action", choices=["run"])
    parser.add_argument("command", nargs=argparse.REMAINDER)
    words = parser.parse_args(argv).command
    if argv[1:] in (["-h"], ["-help"], ["--help"]):
        parser.print_help()
        return 0
    if not any(words):
        parser.error("name a command, as in: fuse sandbox run -- ls")
    return anyio.run(_run, words[0] if len(words) == 1 else shlex.join(words))


async def _run(command: str) -> int:
    loaded = load_and_warn()
    if not loaded.config.sandbox.enabled:
        raise FuseError(
            "The sandbox is off, so nothing was run. "
            f"Remove `sandbox.enabled` from {loaded.user_file}."
        )
    user_home, stdio = Path(home_of(os.environ)), (os.dup(0), os.dup(1), os.dup(2))
    async with open_workspace(
        loaded.config, os.environ, Path.cwd(), user_home, loaded.fuse_home, notice=tell, stdio=stdio
    ) as workspace:
        workspace.shell.transfers.allow_typed(command)
        ran = await workspace.shell.run(command, timeout=math.inf)
    print(printable(ran.output), end="")
    for note in ran.notes:
        tell(note)
    return ran.code
