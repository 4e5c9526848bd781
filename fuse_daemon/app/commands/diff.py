"""Prints what a conversation has changed, as a patch that `git apply` takes."""

import os
import sys
from pathlib import Path

import anyio

from fuse_daemon.app.commands.arguments import CommandParser
from fuse_daemon.app.conversations import read_conversation
from fuse_daemon.engine.conversation_changes import ConversationChanges
from fuse_daemon.features.checkpoints.changes import conversation_changes
from fuse_daemon.features.checkpoints.wording import some_of
from fuse_proto.local import fuse_home
from fuse_proto.pager import page
from fuse_proto.text import one_line, printable

MAX_BYTES = 32 << 20


def main(argv: list[str]) -> int:
    parser = CommandParser("fuse diff", description=__doc__)
    parser.add_argument("id", metavar="ID", nargs="?", default="", help="default: the latest here")
    changes = anyio.run(_changes, parser.parse_args(argv).id)
    patch = os.fsencode(changes.patch)
    if sys.stdout.isatty():
        text = printable(patch.decode(errors="replace"))
        patch = b"" if page(text) else text.encode()
    sys.stdout.buffer.write(patch)
    sys.stdout.flush()
    for remark in _remarks(changes):
        print(f"fuse: {one_line(remark)}", file=sys.stderr)
    return int(changes.cut)


async def _changes(loop_id: str) -> ConversationChanges:
    manager, log = await read_conversation(Path(fuse_home()), loop_id)
    return await conversation_changes(manager, log, MAX_BYTES)


def _remarks(changes: ConversationChanges) -> list[str]:
    own = [file for file in changes.files if file.by_calls]
    groups = {
        "Left out, as ignored or too large": [f for f in own if not f.patch and not changes.cut],
        "Left out, as changed outside any call": [f for f in changes.files if not f.by_calls],
        "May hold changes of yours or another task's": [f for f in own if f.outside or f.shared],
    }
    remarks = [
        f"{text}: {some_of([f.path for f in files])}." for text, files in groups.items() if files
    ]
    if changes.cut:
        remarks.append(f"The patch is cut off at {MAX_BYTES >> 20} MiB.")
    if changes.incomplete:
        remarks.append(
            "Some changes are missing: their checkpoints were never made, or were dropped."
        )
    return remarks or ["No changes."] * (not own)
