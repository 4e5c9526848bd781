"""Follows a loop that may have a past, or another request under way, until it is idle."""

from collections.abc import Callable

from fuse_client.daemon.wire import ENDS, STARTS, Json, is_ask, settled_ask
from fuse_client.display.progress import ProgressPrinter, warn


def until_idle(
    next_event: Callable[[], Json],
    progress: ProgressPrinter,
    on_ask: Callable[[Json], None],
    *,
    last_seq: int,
    at_work: bool,
    sent_input: bool = False,
) -> int:
    """Gives the exit code. Events up to `last_seq` are history, whose asks may be long settled.

    With `sent_input`, the loop may first end an earlier request, whose answer is not printed.
    """
    asks: dict[str | None, Json] = {}
    code = seq = 0
    try:
        while at_work or seq < last_seq:
            progress.show(event := next_event())
            kind, seq = event["kind"], event["seq"]
            if kind in STARTS:
                at_work, sent_input = True, sent_input and kind != "user.input"
            elif kind in ENDS and (not sent_input or _drops_input(event)):
                code, at_work = progress.finish(event), False
            elif is_ask(event):
                asks[event["payload"]["ask_id"]] = event
            asks.pop(settled_ask(event), None)
            while asks and at_work and seq >= last_seq:
                progress.clear()
                on_ask(asks.pop(next(iter(asks))))
    finally:
        progress.clear()
    return code


def tell_how_to_answer(attach_arguments: str) -> None:
    warn([f"waiting for an answer. On a terminal, run: fuse attach {attach_arguments}"])


def _drops_input(end: Json) -> bool:
    return bool(end["kind"] == "loop.finished" and end["payload"]["status"] == "cancelled")
