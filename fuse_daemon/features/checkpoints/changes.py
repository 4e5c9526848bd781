"""Finds what a conversation has changed in its workspace, for `fuse diff` and `fuse review`."""

from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import convert

from fuse_daemon.engine.conversation_changes import ConversationChanges
from fuse_daemon.features.checkpoints.conversation import ConversationLog
from fuse_daemon.features.checkpoints.manager import CheckpointManager

MAX_PATCH_BYTES = 1 << 20


async def conversation_changes(
    manager: CheckpointManager, log: ConversationLog, max_patch_bytes: int = MAX_PATCH_BYTES
) -> ConversationChanges:
    """For a finished or running conversation, from any process. It changes nothing of theirs.

    It takes time in proportion to the conversation, plus one snapshot if that is running.
    """
    gone = not manager.workspace.is_dir()
    # A store of format 1 cannot be converted without its workspace.
    if not manager.store.exists() or (gone and (manager.store / "loops").exists()):
        return ConversationChanges(incomplete=log.lacks_checkpoints({}))
    with TemporaryDirectory() if gone else nullcontext() as empty:
        async with manager.helper(stand_in=Path(empty).resolve() if empty else None) as helper:
            found = await helper.ask("changes", spans=log.spans(), limit=max_patch_bytes, gone=gone)
    return convert(
        found | {"incomplete": log.lacks_checkpoints(found["covered"])}, ConversationChanges
    )
