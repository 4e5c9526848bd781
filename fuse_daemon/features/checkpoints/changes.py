"""What a conversation has changed in its workspace, for `fuse diff` and `fuse review`."""

from typing import Literal

from msgspec import Struct, convert

from fuse_daemon.features.checkpoints.conversation import ConversationLog
from fuse_daemon.features.checkpoints.manager import CheckpointManager

MAX_PATCH_BYTES = 1 << 20


class ChangedFile(Struct, frozen=True):
    # Relative to the workspace. A folder that was too large to save ends in a slash. Bytes that are
    # not UTF-8, here and in the patch, are surrogates: `os.fsencode` gives them back.
    path: str
    status: Literal["added", "modified", "deleted"]
    # Git ignores it. It has no patch or line counts, as such files may hold secrets.
    ignored: bool
    # False if it was too large or unreadable, so that no rewind can bring it back.
    saved: bool
    # The conversation's calls changed it.
    by_calls: bool
    # It changed during a request but outside any call: by the user, or by a background job.
    outside: bool
    # It changed while another task's command ran too.
    shared: bool
    # Lines. None for a binary file, and for one with no patch.
    added: int | None = None
    removed: int | None = None
    # As `git diff --binary` prints it.
    patch: str = ""


class Commit(Struct, frozen=True):
    id: str
    subject: str


class MovedRef(Struct, frozen=True):
    # `HEAD`, or a full name such as `refs/heads/main`.
    name: str
    # An object's id, `ref: NAME`, or None where it did not exist.
    old: str | None
    new: str | None


class ChangeStep(Struct, frozen=True):
    """One moment at which files that git does not ignore were found changed."""

    time: float
    source: Literal["call", "shared", "outside", "revert"]
    # The ids of the conversation's calls that were running.
    calls: list[str]
    # The first 100.
    paths: list[str]


class ConversationChanges(Struct, frozen=True):
    """Net of undos and rewinds. Files are sorted by path; commits and steps are oldest first."""

    files: list[ChangedFile] = []
    commits: list[Commit] = []
    refs: list[MovedRef] = []
    steps: list[ChangeStep] = []
    # The patches reached their limit: one is cut short, and those after it are empty.
    cut: bool = False
    # Some of its changes had no checkpoint, or that has been dropped, so they are missing here.
    incomplete: bool = False

    @property
    def patch(self) -> str:
        return "".join(file.patch for file in self.files if file.by_calls)


async def conversation_changes(
    manager: CheckpointManager, log: ConversationLog, max_patch_bytes: int = MAX_PATCH_BYTES
) -> ConversationChanges:
    """For a finished or running conversation, from any process. It changes nothing of theirs.

    It takes time in proportion to the conversation, plus one snapshot if that is running.
    """
    if not manager.store.exists():
        return ConversationChanges(incomplete=log.lacks_checkpoints({}))
    async with manager.helper() as helper:
        found = await helper.ask("changes", spans=log.spans(), limit=max_patch_bytes)
    return convert(
        found | {"incomplete": log.lacks_checkpoints(found["covered"])}, ConversationChanges
    )
