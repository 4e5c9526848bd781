"""Chooses and opens a loop as the command line asks."""

import os
import sys

from fuse_client.daemon.connection import Connection
from fuse_client.daemon.wire import Json
from fuse_client.errors import ClientError, Refused
from fuse_client.options import Options
from fuse_client.process import current_directory, trusted_argv, working_directory
from fuse_proto.local import NO_MODEL_CONFIGURED
from fuse_proto.text import one_line


def loop_settings(options: Options, answers: str) -> Json:
    trace = options.trace and os.path.join(current_directory(), os.path.expanduser(options.trace))
    settings = {"model": options.model, "mode": options.mode, "trace": trace, "answers": answers}
    settings |= {"effort": options.effort, "max_cost": options.max_cost}
    return {name: value for name, value in settings.items() if value}


def chosen_loop(daemon: Connection, options: Options) -> str:
    """The id of the loop that `--resume` or `--continue` names, or ""."""
    return find_loop(daemon, options.resume) if options.resume or options.latest else ""


def find_loop(daemon: Connection, start: str | None) -> str:
    """The id that starts so, in any letter case. With no start, this directory's latest."""
    where = {"loop_id": start.lower()} if start else {"cwd": working_directory()}
    found = daemon.call("loop.find", **where)
    if hint := found.get("hint"):
        print(f"fuse: {one_line(hint)}", file=sys.stderr)
    return str(found["loop_id"])


def call_with_model(daemon: Connection, method: str, **params: object) -> Json:
    """On a first run at a terminal, `fuse init` sets up a model and the call goes on."""
    try:
        return daemon.call(method, **params)
    except Refused as refusal:
        if refusal.code != NO_MODEL_CONFIGURED or not (os.isatty(0) and os.isatty(2)):
            raise
    import subprocess

    if subprocess.run(trusted_argv("init"), stdout=sys.stderr).returncode:
        raise ClientError("no model is set up. Run `fuse init` to choose one.")
    return daemon.call(method, **params)
