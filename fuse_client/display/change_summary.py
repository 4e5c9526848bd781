"""The line that ends a one-shot task which changed something."""

import shlex

from fuse_client.daemon.wire import Json
from fuse_client.display.style import count
from fuse_client.process import chosen_directory
from fuse_proto.text import one_line


def change_summary(change: Json, loop_id: str, worktree: str = "") -> str:
    """`change` is the payload of a `workspace.change` event."""
    facts = [f"{count(change['files'], 'file')} changed"] if change["files"] else []
    facts += [count(change["commits"], "commit")] if change["commits"] else []
    what = ", ".join(facts) or "git's state changed"
    undo = "fuse undo"
    # Outside the task's work tree, that would take back another task.
    if worktree:
        undo += f" --worktree {one_line(shlex.quote(worktree))}"
    elif directory := chosen_directory():
        undo = f"cd {one_line(shlex.quote(directory))} && {undo}"
    return f"fuse: {what}. Check it with `fuse review {loop_id[:8]}`; `{undo}` takes it back."
