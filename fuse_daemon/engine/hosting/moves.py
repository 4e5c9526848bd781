"""Follows a conversation's folder when it is renamed, and never mistakes another for it."""

import os
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from fuse_daemon.core.errors import BadRequest, NotFound
from fuse_daemon.core.folder_identity import folder_identity
from fuse_daemon.core.principal import LOCAL_USER
from fuse_daemon.core.worktrees import is_in_a_tree, place_in_checkout, tree_name
from fuse_daemon.services.store.base import LoopRecord, Store

# The key in a record's `options`. A remote principal's loop has none, as the server picks its
# folder; nor has a loop of release 0.1.0 until it next opens.
_IDENTITY = "folder.v1"
_MAX_SEARCHED = 10_000


def placed_in(record: LoopRecord, folder: Path) -> LoopRecord:
    if record.options["remote"]:
        return record
    options = record.options | {_IDENTITY: folder_identity(folder)}
    return replace(record, workspace=str(folder), options=options)


def current_folder(record: LoopRecord, caller: Path) -> Path:
    """Where the loop can go on: its stored path, or where the `caller` has found it since."""
    if record.options["remote"] or _is_in_place(record):
        return Path(record.workspace)
    caller = Path(os.path.realpath(caller))
    for folder in (caller, *caller.parents):
        if (identity := record.options.get(_IDENTITY)) and folder_identity(folder) == identity:
            return folder
    what = "is another folder now" if os.path.isdir(record.workspace) else "no longer exists"
    raise BadRequest(
        f"This conversation ran in {record.workspace}, which {what}. {_how_to_go_on(record)}"
    )


def folder_to_read(record: LoopRecord, caller: Path) -> Path:
    """As `current_folder`, but a folder that is gone will do: its checkpoints outlive it."""
    try:
        return current_folder(record, caller)
    except BadRequest:
        if os.path.isdir(record.workspace):
            raise
        return Path(record.workspace)


def move_notices(before: LoopRecord, after: LoopRecord) -> list[str]:
    if before.workspace == after.workspace:
        return []
    return [
        f"This conversation's folder has moved from {before.workspace} to {after.workspace}. "
        "Settings under `projects` in config.yml go by path, so rename that entry if you have one."
    ]


async def latest_in(store: Store, directory: str) -> LoopRecord:
    """The conversation that `--continue` means."""

    async def conversations(limit: int, workspace: str = "") -> list[LoopRecord]:
        owner = LOCAL_USER.tenant, LOCAL_USER.subject
        records = await store.list_loops(*owner, workspace=workspace, limit=limit)
        # `fuse mcp-server` leaves loops with no model, which hold no conversation.
        # Nor does one that an editor opened, and that has done nothing but park.
        return [r for r in records if r.model and (r.last_seq > 1 or r.status != "parked")]

    by_path = await conversations(100, os.path.realpath(directory))
    if by_path and _is_in_place(by_path[0]):
        return by_path[0]
    records, identity = await conversations(_MAX_SEARCHED), folder_identity(directory)
    moved = [record for record in records if identity and record.options.get(_IDENTITY) == identity]
    if found := moved or by_path:
        return found[0]
    advice = "`fuse sessions` lists them all."
    lost = (r for r in records[:100] if not r.options["remote"] and not os.path.isdir(r.workspace))
    if near := next(nearby(records, Path(directory).resolve()), None):
        advice += f" The latest nearby {where_it_ran(near, Path(directory).resolve())}"
    elif latest := next(lost, None):
        advice += f" One ran in {latest.workspace}, which no longer exists. {_how_to_go_on(latest)}"
    raise NotFound(f"There is no conversation in this directory. {advice}")


async def later_in_a_tree(store: Store, latest: LoopRecord) -> str:
    """A hint for who asked for a directory's `latest`, and may have meant a work tree's."""
    folder = Path(latest.workspace)
    for record in await store.list_loops(LOCAL_USER.tenant, LOCAL_USER.subject, limit=20):
        if record.updated > latest.updated and place_in_checkout(Path(record.workspace)) == folder:
            return f"A later conversation {where_it_ran(record, folder)}"
    return ""


def where_it_ran(record: LoopRecord, caller: Path) -> str:
    """The end of a sentence, with the way to point a command there."""
    folder = Path(record.workspace)
    if place_in_checkout(folder) == caller:
        return f"ran in a work tree: add `--worktree {shlex.quote(tree_name(folder))}` for that."
    return f"ran elsewhere: use `cd {shlex.quote(record.workspace)}` first for that."


def nearby(records: Iterable[LoopRecord], directory: Path) -> Iterator[LoopRecord]:
    """Those that ran in a directory, below or above it, or in one of its work trees."""

    def is_near(folder: Path) -> bool:
        places = folder, place_in_checkout(folder) or folder
        return any(p.is_relative_to(directory) or directory.is_relative_to(p) for p in places)

    local = (r for r in records if not r.options["remote"] and os.path.isdir(r.workspace))
    return (r for r in local if is_near(Path(r.workspace)) and _is_in_place(r))


def _is_in_place(record: LoopRecord) -> bool:
    # A work tree of fuse's never moves. One that was removed is made again at its path.
    if is_in_a_tree(Path(record.workspace)):
        return True
    then, now = record.options.get(_IDENTITY), folder_identity(record.workspace)
    return then == now if then and now else os.path.isdir(record.workspace)


def _how_to_go_on(record: LoopRecord) -> str:
    return f"To go on with it, run `fuse sessions move {record.id}` in that project's folder."
