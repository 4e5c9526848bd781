"""Opens a conversation and its checkpoints for a command that runs without the daemon."""

import os
import sys
from pathlib import Path

from fuse_daemon.core.config.load import load_config
from fuse_daemon.core.errors import BadRequest, NotFound
from fuse_daemon.core.principal import LOCAL_USER
from fuse_daemon.engine.hosting.moves import folder_to_read, later_in_a_tree, latest_in
from fuse_daemon.features.checkpoints.conversation import ConversationLog
from fuse_daemon.features.checkpoints.manager import CheckpointManager
from fuse_daemon.services.storage import open_store
from fuse_proto.text import one_line


def checkpoints_of(fuse_home: Path, workspace: Path) -> CheckpointManager:
    config = load_config(fuse_home, workspace, os.environ).config
    return CheckpointManager(config, workspace, Path.home(), fuse_home, _warn)


async def read_conversation(
    fuse_home: Path, loop_id: str = ""
) -> tuple[CheckpointManager, ConversationLog]:
    """By the start of its id, or else the latest of the current directory."""
    async with open_store(fuse_home, os.environ.get("FUSE_PG_DSN")) as (store, _):
        if loop_id:
            owner = LOCAL_USER.tenant, LOCAL_USER.subject
            records = await store.list_loops(*owner, prefix=loop_id.lower(), limit=2)
        else:
            records = [await latest_in(store, os.getcwd())]
            if hint := await later_in_a_tree(store, records[0]):
                await _warn(hint)
        if not records:
            missing = f"conversation {loop_id[:64]!r}"
            raise NotFound(f"There is no {missing}. `fuse sessions` lists them all.")
        if len(records) > 1:
            raise BadRequest(f"Several ids start with {loop_id!r}. Give more of it.")
        log = await ConversationLog.read(store, records[0])
    return checkpoints_of(fuse_home, folder_to_read(log.record, Path.cwd())), log


async def _warn(notice: str) -> None:
    print(f"fuse: {one_line(notice)}", file=sys.stderr)
