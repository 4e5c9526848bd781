"""Takes back the latest request that changed something here. Run it again to get that back."""

import asyncio
import os
import signal
import sys
from argparse import Namespace
from pathlib import Path

import anyio

from fuse_daemon.app.commands.arguments import CommandParser
from fuse_daemon.app.conversations import checkpoints_of
from fuse_daemon.core.errors import FuseError, NotFound
from fuse_daemon.core.events import Json
from fuse_daemon.core.principal import LOCAL_USER
from fuse_daemon.engine.hosting.moves import nearby, where_it_ran
from fuse_daemon.features.checkpoints.location import has_steps
from fuse_daemon.features.checkpoints.planner import RevertPlanner
from fuse_daemon.features.checkpoints.revert import Revert
from fuse_daemon.services.storage import open_store
from fuse_daemon.services.store.base import Store
from fuse_proto.local import fuse_home
from fuse_proto.text import one_line

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main(argv: list[str]) -> int:
    parser = CommandParser("fuse undo", description=__doc__)
    parser.add_argument("--yes", "-y", action="store_true", help="do not ask first")
    parser.add_argument(
        "--all",
        action="store_true",
        help="also take back what changed outside any call, or while another task's command ran",
    )
    return anyio.run(_undo, parser.parse_args(argv))


async def _undo(options: Namespace) -> int:
    home, workspace = Path(fuse_home()), Path.cwd()
    manager = checkpoints_of(home, workspace)
    async with open_store(home, os.environ.get("FUSE_PG_DSN")) as (store, _):
        await _point_to_later_change(store, home, workspace)
        if not manager.store.exists():
            owner = LOCAL_USER.tenant, LOCAL_USER.subject
            records = await store.list_loops(*owner, workspace=str(workspace), limit=1)
            if not any(nearby(records, workspace)):
                raise NotFound(
                    "No task has run in this directory. `fuse sessions` lists the others."
                )
            print("Nothing to undo.")
            return 0
        async with RevertPlanner(manager, store, everything=options.all).undo() as revert:
            plan = revert.describe()
            _show(plan["lines"])
            if plan["uncertain"]:
                print("`fuse undo --all` also takes back what no call is known to have changed.")
            if plan["empty"]:
                print("Nothing to undo.")
                return int(plan["incomplete"])
            if not options.yes and not _confirmed():
                print("Nothing was undone.")
                return 0
            done = await _apply(revert)
            _show(done["lines"])
            return 0 if done["whole"] and not plan["incomplete"] else 1


async def _point_to_later_change(store: Store, home: Path, workspace: Path) -> None:
    """Names what this undo cannot see: a call that has not ended, or another folder's task."""
    for record in nearby(await store.list_loops(LOCAL_USER.tenant, LOCAL_USER.subject), workspace):
        folder = Path(record.workspace)
        if folder == workspace and record.status == "running" and record.holder:
            print(f"fuse: A task is still at work here: fuse attach {record.id}", file=sys.stderr)
        if has_steps(home, folder, record.id):
            if folder != workspace:
                hint = f"The latest task that changed something {where_it_ran(record, workspace)}"
                print(f"fuse: {one_line(hint)}", file=sys.stderr)
            return


async def _apply(revert: Revert) -> Json:
    """Once the undo is whole, no signal may make it look unfinished: the next run would redo."""
    loop = asyncio.get_running_loop()
    with anyio.CancelScope() as scope:
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(scope.cancel))
        try:
            return await revert.apply()
        finally:
            for number in _STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)
    raise FuseError("The undo was interrupted, and is unfinished. Run `fuse undo` to finish it.")


def _show(lines: list[str]) -> None:
    print("".join(f"{one_line(line)}\n" for line in lines), end="", flush=True)


def _confirmed() -> bool:
    if not sys.stdin.isatty():
        raise FuseError("Nothing was undone: there is no terminal to ask on. Pass --yes.")
    print("Undo these changes? [y/N] ", end="", flush=True)
    # The event loop's own handler would wait for the line.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
