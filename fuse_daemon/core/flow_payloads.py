"""The flow guard's event. docs/events.md is its reference."""

from fuse_daemon.core.payloads import Payload


class FlowMarked(Payload, frozen=True):
    """The conversation has read outside text. Nothing takes this back."""

    kind = "flow.mark"
    # Completes "This conversation has read ...".
    source: str
