"""Takes back what the latest request changed in this directory. Run it again to get it back."""

import os
import sys
from pathlib import Path

import anyio

from fuse_daemon.app.commands.arguments import CommandParser
from fuse_daemon.core.config.load import load_config
from fuse_daemon.core.errors import FuseError, NotFound
from fuse_daemon.core.events import Json
from fuse_daemon.core.principal import LOCAL_USER
from fuse_daemon.features.checkpoints.manager import CheckpointManager
from fuse_daemon.services.storage import open_store
from fuse_proto.local import fuse_home
from fuse_proto.text import one_line


def main(argv: list[str]) -> int:
    parser = CommandParser("fuse undo", description=__doc__)
    parser.add_argument("--yes", "-y", action="store_true", help="do not ask first")
    yes = parser.parse_args(argv).yes
    home, workspace = Path(fuse_home()), Path.cwd()
    manager = CheckpointManager(
        load_config(home, workspace, os.environ).config, workspace, Path.home(), home
    )
    loop_id = anyio.run(_latest_loop, manager)
    plan = anyio.run(manager.undo, loop_id, False)
    _show(plan["changes"], plan["skipped"])
    if not plan["changes"]:
        print("Nothing to undo.")
        return 0
    if plan["unfinished"]:
        print("That request never ended, so this list also holds any edit of yours since then.")
    if not yes and not _confirmed():
        print("Nothing was undone.")
        return 0
    done = anyio.run(manager.undo, loop_id, True)
    _show([], [entry for entry in done["skipped"] if entry not in plan["skipped"]])
    if done["changes"]:
        manager.note_undo(loop_id, [change["path"] for change in done["changes"]])
    count = len(done["changes"])
    print(f"Undid the changes to {count} file{'s' * (count != 1)}. `fuse undo` brings them back.")
    if (workspace / ".git").exists():
        print("Any commit stays; `git status` shows how the files now differ from it.")
    return 0


async def _latest_loop(manager: CheckpointManager) -> str:
    async with open_store(manager.fuse_home, os.environ.get("FUSE_PG_DSN")) as (store, _):
        owner = LOCAL_USER.tenant, LOCAL_USER.subject
        loops = await store.list_loops(*owner, workspace=str(manager.workspace), limit=1)
    if not loops:
        raise NotFound("No loop has run in this directory. `fuse sessions` lists the others.")
    if loops[0].status == "running" and loops[0].holder:
        raise FuseError(f"Loop {loops[0].id} is still at work here. Wait for it, or stop it.")
    return loops[0].id


def _show(changes: list[Json], skipped: list[Json]) -> None:
    for change in changes:
        print(f"{change['action']:<8}{one_line(change['path'])}")
    for entry in skipped:
        print(f"{'leave':<8}{one_line(entry['path'])} ({entry['reason']})")


def _confirmed() -> bool:
    if not sys.stdin.isatty():
        raise FuseError("Nothing was undone: there is no terminal to ask on. Pass --yes.")
    print("Undo these changes? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
