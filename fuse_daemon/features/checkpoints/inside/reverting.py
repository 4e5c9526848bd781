"""The helper's operations that plan an undo or rewind, carry it out, or report changes.

A revert is recorded whole, as unfinished, before it changes anything. Until `finish`, every plan is
the rest of it. So an interruption loses nothing, and the next revert can take this one back.
"""

import os

from fuse_daemon.features.checkpoints.inside import journal, selection
from fuse_daemon.features.checkpoints.inside.description import describe, digest, shown
from fuse_daemon.features.checkpoints.inside.dropped import Dropped
from fuse_daemon.features.checkpoints.inside.plan import MISSING, Plan
from fuse_daemon.features.checkpoints.inside.process import CheckpointFailure
from fuse_daemon.features.checkpoints.inside.recording import record
from fuse_daemon.features.checkpoints.inside.report import report
from fuse_daemon.features.checkpoints.inside.repository import Repository
from fuse_daemon.features.checkpoints.inside.restore import restore_files
from fuse_daemon.features.checkpoints.inside.restore_git import restore_git
from fuse_daemon.features.checkpoints.inside.scan import Scanner
from fuse_daemon.features.checkpoints.inside.store import CheckpointStore

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuse_daemon.features.checkpoints.inside.store import Json

_MAX_FAILURES = 1000


def plan(
    store: CheckpointStore, repository: Repository | None, scanner: Scanner, order: "Json"
) -> "Json":
    steps = _select(store, repository, scanner, order["scope"])
    last = steps[-1] if steps else {}
    answer = describe(Plan(store, repository, steps, order["scope"]["everything"]), repository)
    return answer | {
        "latest": {name: last.get(name) for name in ("loop", "request", "source", "conversation")},
        "seq": steps[0]["seq"] if steps else None,
        "resuming": _unfinished(store) and last["purpose"],
        "unfinished": any(step.get("unfinished") for step in steps),
        "made_repository": any(step.get("made_repository") for step in steps),
        "covered": {
            s["loop"]: journal.covered_from(store, s["loop"]) for s in order["scope"]["spans"]
        },
    }


def revert_files(
    store: CheckpointStore, repository: Repository | None, scanner: Scanner, order: "Json"
) -> "Json":
    steps = _select(store, repository, scanner, order["scope"])
    planned = Plan(store, repository, steps, order["scope"]["everything"])
    if digest(planned) != order["digest"]:
        raise CheckpointFailure("Something changed after the plan was made. Run it again.")
    if not _unfinished(store):
        ignored = {path for step in steps for path in step["ignored"]}
        step = order["record"] | {"source": "revert", "changes": planned.changes}
        step |= {"head": planned.head, "ignored": sorted(ignored)}
        # A running call must not be taken for the author of the last revert's changes.
        if store.state["reverting"] and store.state["requests"]:
            record(store, repository, scanner)
        number = journal.append(store, step)["number"]
        store.state["reverting"] = {"loop": step["loop"], "number": number, "finished": False}
        store.commit()
        for name in (
            "state.json",
            f"steps/{step['loop']}/{number}.json",
            f"steps/{step['loop']}",
            ".",
        ):
            _flush(f"{store.path}/{name}")
    failed = restore_files(store, planned.contents, planned.changes.get("files", {}))
    entries = [{"path": shown(path), "reason": reason} for path, reason in failed.items()]
    # Trying again cannot bring back a content that is gone.
    again = any(reason != MISSING for reason in failed.values())
    return {"failed": entries[:_MAX_FAILURES], "count": len(failed), "again": again}


def revert_git(
    store: CheckpointStore, repository: Repository | None, scanner: Scanner, order: "Json"
) -> "Json":
    if repository and (revert := _unfinished(store)):
        rest = selection.rest_of(revert)
        rest["changes"].pop("files", None)
        if rest["changes"]:
            remaining = Plan(store, repository, [rest], False).changes
            Dropped(repository, remaining).keep()
            restore_git(repository, remaining)
    return {}


def finish(
    store: CheckpointStore, repository: Repository | None, scanner: Scanner, order: "Json"
) -> "Json":
    if store.state["reverting"]:
        store.state["reverting"]["finished"] = True
        store.commit()
    return {}


def changes(
    store: CheckpointStore, repository: Repository | None, scanner: Scanner, order: "Json"
) -> "Json":
    loops = {span["loop"] for span in order["spans"]}
    running = any(request["loop"] in loops for request in store.state["requests"].values())
    if running and not order["gone"]:
        record(store, repository, scanner)
        store.commit()
    covered = {loop: journal.covered_from(store, loop) for loop in loops}
    steps = selection.since(store, order["spans"])
    return report(store, repository, steps, order["limit"]) | {"covered": covered}


def _select(
    store: CheckpointStore, repository: Repository | None, scanner: Scanner, scope: "Json"
) -> "list[Json]":
    if revert := _unfinished(store):
        return [selection.rest_of(revert)]
    if journal.died(store):
        record(store, repository, scanner)
        store.commit()
    if scope["seq"] is None:
        return selection.latest_request(
            store, scope["loop"], scope["passed_over"], scope["everything"]
        )
    return selection.since(store, scope["spans"], scope["seq"], scope["time"])


def _unfinished(store: CheckpointStore) -> "Json | None":
    revert = journal.last_revert(store)
    return revert if revert and not revert["finished"] else None


def _flush(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


OPERATIONS = {each.__name__: each for each in (plan, revert_files, revert_git, finish, changes)}
