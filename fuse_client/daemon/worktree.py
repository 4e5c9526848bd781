"""`--worktree NAME`: the daemon makes the work tree, and this client then speaks from there."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from fuse_client.daemon.connection import Connection, dial, dial_or_start
from fuse_client.errors import ClientError, UsageError
from fuse_client.options import Options
from fuse_client.process import work_in
from fuse_proto.text import printable

_ENDING_SECONDS = 30


def run_in(options: Options, run: Callable[[Options], int]) -> int:
    if options.remote or options.resume:
        other = "--remote" if options.remote else "--resume, which finds the work tree itself"
        raise UsageError(f"--worktree does not go with {other}.")
    daemon, name = dial_or_start(), options.worktree
    if options.latest:
        # The daemon makes a removed tree again, if it has a conversation.
        work_in(daemon.call("worktree.find", name=name)["directory"])
        return run(options)
    tree = daemon.call("worktree.open", name=name)
    new = " It starts at the last commit, without your uncommitted or ignored files."
    _say(f"Working in {tree['directory']}, on the branch {name}.{new * tree['made']}")
    work_in(tree["directory"])
    try:
        return run(options)
    except ClientError:
        if tree["made"]:
            leave(name)
        raise


def leave(name: str, loop_id: str = "") -> None:
    """Ends an idle loop, has the tree removed if unchanged, and says what became of it."""
    with suppress(ClientError):
        if daemon := dial():
            if loop_id:
                _finish(daemon, loop_id)
            _say(daemon.call("worktree.leave", name=name)["text"])


def _finish(daemon: Connection, loop_id: str) -> None:
    def is_parked() -> bool:
        return bool(daemon.call("loop.find", loop_id=loop_id)["status"] == "parked")

    if is_parked() and not daemon.call("loop.jobs", loop_id=loop_id)["jobs"]:
        daemon.call("loop.finish", loop_id=loop_id)
        deadline = time.monotonic() + _ENDING_SECONDS
        while is_parked() and time.monotonic() < deadline:
            time.sleep(0.02)


def enter(arguments: list[str], change_directory: bool) -> list[str]:
    """For a command such as `fuse undo`: turns to the tree, and returns the other arguments."""
    for index, word in enumerate(arguments):
        flag, equals, name = word.partition("=")
        if word == "--":
            break
        if flag in ("--worktree", "-worktree"):
            rest = arguments[index + 1 :]
            if not (name := name if equals else rest.pop(0) if rest else ""):
                raise UsageError("--worktree needs a value. See `fuse help`.")
            directory = dial_or_start().call("worktree.find", name=name)["directory"]
            work_in(directory)
            if change_directory:
                if not os.path.isdir(directory):
                    raise ClientError(f"the work tree {name!r} has been removed.")
                os.chdir(directory)
            return arguments[:index] + rest
    return arguments


def _say(text: str) -> None:
    if text:
        print(printable(text), file=sys.stderr)
