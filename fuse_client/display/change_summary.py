"""The line that ends a one-shot task which changed something."""

from fuse_client.daemon.wire import Json
from fuse_client.display.style import count


def change_summary(change: Json, loop_id: str) -> str:
    """`change` is the payload of a `workspace.change` event."""
    facts = [f"{count(change['files'], 'file')} changed"] if change["files"] else []
    facts += [count(change["commits"], "commit")] if change["commits"] else []
    what = ", ".join(facts) or "git's state changed"
    return f"fuse: {what}. Check it with `fuse review {loop_id[:8]}`; `fuse undo` takes it back."
