"""The socket's methods for `--worktree`. Only `open` makes a tree."""

from pathlib import Path

from anyio.to_thread import run_sync

from fuse_daemon.core.errors import NotFound
from fuse_daemon.core.events import Json
from fuse_daemon.core.worktrees import read_record
from fuse_daemon.engine.hosting.interfaces import LoopRequest


async def answer(action: str, fuse_home: Path, caller: LoopRequest, name: str) -> Json:
    from fuse_daemon.features.worktrees.trees import named  # Slow to import.

    place = (fuse_home, caller.directory, name, caller.environment)
    directory, tree = await run_sync(named, *place)
    if action == "leave":
        return {"text": await tree.leave() if tree else ""}
    made = not directory.exists()
    if action == "find" and tree and read_record(tree.path) is None:
        raise NotFound(f"This repository has no work tree {name!r}. `git worktree list` has them.")
    if action == "open":
        if tree:
            (await tree.hold()).close()
        directory.mkdir(parents=True, exist_ok=True)
    return {"directory": str(directory), "made": made and action == "open"}
