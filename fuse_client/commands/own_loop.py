"""Follows the loop that this command started, to its answer."""

import sys

from fuse_client.daemon.connection import Connection
from fuse_client.daemon.wire import Json, is_ask
from fuse_client.display.change_summary import change_summary
from fuse_client.display.progress import ProgressPrinter, print_id, warn
from fuse_client.errors import Refused
from fuse_client.options import Options
from fuse_client.process import has_terminal


def follow(daemon: Connection, loop: Json, answers: str, options: Options) -> int:
    """`loop` is the result of `loop.start` or `loop.resume`."""
    warn(loop.get("warnings"))
    if options.detach:
        print_id(loop["loop_id"], as_json=options.json)
        return 0
    loop_id, from_seq = loop["loop_id"], loop.get("last_seq", 0)
    progress = ProgressPrinter(loop_id, as_json=options.json, verbose=options.verbose)
    try:
        daemon.call("loop.observe", loop_id=loop_id, from_seq=from_seq, answers=answers)
        end, change = _until_end(daemon, loop_id, progress, prompts=has_terminal())
        code = progress.finish(end)
        if change:
            print(change_summary(change, loop_id, options.worktree), file=sys.stderr)
        return code
    except KeyboardInterrupt:
        # A second Ctrl+C leaves at once; the loop is tied to this connection and ends anyway.
        progress.clear()
        daemon.call("loop.cancel", loop_id=loop_id)
        while daemon.events or daemon.receive(2):
            while daemon.events:
                progress.show(event := daemon.events.popleft())
                if event["kind"] == "loop.finished":
                    progress.finish(event)
                    return 130
        return 130
    finally:
        progress.clear()


def _until_end(
    daemon: Connection, loop_id: str, progress: ProgressPrinter, *, prompts: bool
) -> tuple[Json, Json | None]:
    """Returns the event that ended the task, and the sum of its changes if it made any."""
    change = None
    asked = False  # a shell's loop may still park for an earlier request
    while True:
        event = daemon.next_event()
        progress.show(event)
        asked = asked or event["kind"] == "user.input"
        if event["kind"] == "workspace.change":
            change = event["payload"]
        if event["kind"] == "loop.finished" or (asked and event["kind"] == "loop.parked"):
            return event, change
        if prompts and is_ask(event):
            progress.clear()
            _answer(daemon, loop_id, event)


def _answer(daemon: Connection, loop_id: str, ask: Json) -> None:
    from fuse_client.display.prompter import put_to_user

    for answer in put_to_user(ask, daemon.upcoming):
        try:
            daemon.call("loop.answer", loop_id=loop_id, **answer)
        except Refused as refusal:  # another terminal was quicker
            warn([str(refusal)])
