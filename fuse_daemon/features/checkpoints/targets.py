"""Finds the files that a call says it will change, and the unsaved data that it would destroy."""

import asyncio
import os
from collections.abc import Sequence
from concurrent.futures import Future

from fuse_daemon.engine.changes import PendingChange
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.gate.gate import JUDGING
from fuse_policy.types import Place
from fuse_proto.tools import edited_paths, traits_of

_MAX_NAMED = 100


def edited_files(change: PendingChange, context: LoopContext) -> list[str]:
    """The files that a file tool changes, relative to the workspace. Empty for other calls."""
    named = [context.workspace / path for path in edited_paths(change.tool, change.args)]
    found = [os.path.realpath(path) for path in named]
    if traits_of(change.tool).patch:
        # It may remove a link itself.
        found += [os.path.join(os.path.realpath(path.parent), path.name) for path in named]
    return [os.path.relpath(path, context.workspace) for path in dict.fromkeys(found)]


async def endangered(
    change: PendingChange, unsaved: Sequence[str], context: LoopContext
) -> list[str]:
    """In `unsaved`, a folder ends in a slash, and "" stands for the whole workspace."""
    if paths := edited_files(change, context):
        folders = tuple(path for path in unsaved if path.endswith("/"))
        held = (path for path in paths if path in unsaved or path.startswith(folders))
        return [path for path in held if os.path.isfile(context.workspace / path)]
    from fuse_policy.bash import destruction  # The parsers are slow to import.

    judging = JUDGING.submit(destruction.endangered, *_command_of(change, context), unsaved)
    return [path or "files in this workspace" for path in await asyncio.wrap_future(judging)]


def find_named_files(change: PendingChange, context: LoopContext) -> Future[list[str]]:
    """Starts to find the files that a command's text writes or removes. It may change others."""

    def find() -> list[str]:
        from fuse_policy.bash import destruction

        return destruction.written_paths(*_command_of(change, context))[:_MAX_NAMED]

    return JUDGING.submit(find)


def _command_of(change: PendingChange, context: LoopContext) -> tuple[str, str, Place]:
    places = context.workspace, context.user_home, context.fuse_home, context.scratch
    workspace, home, fuse_home, scratch = map(os.path.realpath, places)
    place = Place(workspace, home, fuse_home, scratch, context.environment.get("PATH", ""))
    # Input to a job may be a command for its shell.
    command = change.args.get("command") or change.args.get("input") or ":"
    return command, change.args.get("working_dir") or ".", place
