"""The events that add to what the model reads. docs/events.md is their reference."""

from fuse_daemon.core.payloads import Payload


class ContextAdded(Payload, frozen=True):
    """Text that joins the conversation at its end, so that a provider's cache still hits."""

    kind = "context.add"
    # The file or the hook that it came from.
    source: str
    text: str
    # Instructions, which a compaction keeps.
    lasting: bool = False


class InputReady(Payload, frozen=True):
    """What the model gets for the `user.input` before it, which was `held`."""

    kind = "user.input.ready"
    content: str
