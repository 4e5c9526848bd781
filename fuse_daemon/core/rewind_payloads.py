"""The events of checkpoints, rewinds and forks. docs/events.md is their reference."""

from fuse_daemon.core.payloads import Payload


class WorkspaceChanged(Payload, frozen=True):
    """What a request's calls changed, at its end."""

    kind = "workspace.change"
    files: int
    commits: int


class ConversationRewound(Payload, frozen=True):
    kind = "conversation.rewind"
    # Ties it to its record in the checkpoint store.
    id: str
    # The conversation is again as it was just before this event.
    to_seq: int
    # The number that the request at `to_seq` had. 0 if this takes back a rewind.
    request: int


class ConversationForked(Payload, frozen=True):
    """The events before this one are copies, with the same seqs."""

    kind = "conversation.fork"
    parent_id: str
    at_seq: int
    # Each loop that those events came from, oldest first, and the seq at which its share ends.
    ancestors: dict[str, int]
