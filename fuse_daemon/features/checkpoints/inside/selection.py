"""Picks the journal's steps that an undo, a rewind or a report is about."""

from fuse_daemon.features.checkpoints.inside import journal
from fuse_daemon.features.checkpoints.inside.process import CheckpointFailure
from fuse_daemon.features.checkpoints.inside.store import CheckpointStore

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuse_daemon.features.checkpoints.inside.store import Json


def latest_request(
    store: CheckpointStore, loop: str, passed_over: list[str], outside: bool
) -> "list[Json]":
    """The steps of the latest request or revert that changed something, in any loop or in one."""
    seen = set(passed_over)
    for last in journal.newest_first(store, loop):
        if last["request"] in seen or (last["source"] == "outside" and not outside):
            continue
        if last["request"] in store.state["requests"]:
            raise CheckpointFailure(
                f"Conversation {last['loop']} made the latest change, and is still at work. Wait "
                "for it, stop it, or take back another one's with `fuse rewind --resume ID`."
            )
        seen.add(last["request"])
        steps = [s for s in journal.steps(store, last["loop"]) if s["request"] == last["request"]]
        own = [step for step in steps if outside or step["source"] != "outside"]
        if last.get("conversation") or journal.net_changes(own):
            return steps
    return []


def since(
    store: CheckpointStore, spans: "list[Json]", seq: int = 0, time: float = 0
) -> "list[Json]":
    """A conversation's steps from an event on. A fork's `spans` include its parents' start.

    A step of format 1 has no `seq`, and is placed by its time.
    """
    found = [
        step
        for span in spans
        for step in journal.steps(store, span["loop"])
        if (step["time"] >= time if step["seq"] is None else step["seq"] >= seq)
        and (step["seq"] or 0) < (span["until"] or float("inf"))
    ]
    return sorted(found, key=lambda step: step["number"])


def rest_of(revert: "Json") -> "Json":
    """Swaps an unfinished revert's old and new values. Undoing that step finishes the revert."""
    changes = {
        part: {name: change[::-1] for name, change in changed.items()}
        for part, changed in revert["changes"].items()
    }
    return revert | {"changes": changes, "head": revert["head"][::-1]}
