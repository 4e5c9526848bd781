"""What a conversation has changed in its workspace. Checkpoints find it, and a review reads it."""

from typing import Literal

from msgspec import Struct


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
    # It was deleted, and git's index never listed it.
    untracked: bool = False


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
    source: Literal["call", "shared", "outside", "mixed", "revert"]
    # The ids of the conversation's calls that were running.
    calls: list[str]
    # The first 100.
    paths: list[str]


class ConversationChanges(Struct, frozen=True):
    """Net of undos and rewinds. Files are sorted by path; commits and steps are oldest first."""

    files: list[ChangedFile] = []
    commits: list[Commit] = []
    # Those that a branch or tag reached before, and none does after.
    dropped_commits: list[Commit] = []
    refs: list[MovedRef] = []
    steps: list[ChangeStep] = []
    # The patches reached their limit: one is cut short, and those after it are empty.
    cut: bool = False
    # Some of its changes had no checkpoint, or that has been dropped, so they are missing here.
    incomplete: bool = False

    @property
    def patch(self) -> str:
        return "".join(file.patch for file in self.files if file.by_calls)
