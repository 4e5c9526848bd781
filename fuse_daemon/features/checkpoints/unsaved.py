"""Finds the data that a call would destroy and that no checkpoint holds."""

import asyncio
import os
from collections.abc import Sequence

from fuse_daemon.engine.changes import PendingChange
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.gate.gate import JUDGING
from fuse_policy.types import Place
from fuse_proto.tools import traits_of


def edited_path(change: PendingChange, context: LoopContext) -> str | None:
    """The one file that a file tool changes, relative to the workspace. None for other calls."""
    traits = traits_of(change.tool)
    path = change.args.get(traits.path)
    if not traits.edits or not isinstance(path, str) or "\0" in path:
        return None
    return os.path.relpath(os.path.realpath(context.workspace / path), context.workspace)


async def endangered(
    change: PendingChange, unsaved: Sequence[str], context: LoopContext
) -> list[str]:
    """In `unsaved`, a folder ends in a slash, and "" stands for the whole workspace."""
    if path := edited_path(change, context):
        held = any(path == p or (p.endswith("/") and path.startswith(p)) for p in unsaved)
        return [path] if held and os.path.isfile(context.workspace / path) else []
    # Input to a job may be a command for its shell.
    if not isinstance(command := change.args.get("command") or change.args.get("input"), str):
        return []
    from fuse_policy.bash import destruction  # The parsers are slow to import.

    places = context.workspace, context.user_home, context.fuse_home, context.scratch
    workspace, home, fuse_home, scratch = map(os.path.realpath, places)
    place = Place(workspace, home, fuse_home, scratch, context.environment.get("PATH", ""))
    directory = change.args.get("working_dir") or "."
    judging = JUDGING.submit(destruction.endangered, command, directory, place, unsaved)
    return [path or "files in this workspace" for path in await asyncio.wrap_future(judging)]
