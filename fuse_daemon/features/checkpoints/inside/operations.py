"""Reads orders from stdin and prints their answers, as lines of JSON."""

import fcntl
import json
import os
import sys
import time

from fuse_daemon.features.checkpoints.inside import snapshot
from fuse_daemon.features.checkpoints.inside.store import Refusal, Store, split

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuse_daemon.features.checkpoints.inside.store import Json

MAX_DIFF_BYTES = 1 << 20
_MAX_DIFF_PATHS = 2000
_MAX_SKIPPED = 1000


def begin(store: Store, order: "Json") -> "Json":
    now = snapshot.take(store, order["hidden"], whole=True)
    requests = _closed(store.requests(order["loop"]), now)
    store.record(order["loop"], [*requests, {"time": time.time(), "before": now}])
    return {}


def end(store: Store, order: "Json") -> "Json":
    now = snapshot.take(store, order["hidden"])
    store.record(order["loop"], _closed(store.requests(order["loop"]), now, unfinished=False))
    store.trim()
    return {}


def diff(store: Store, order: "Json") -> "Json":
    """From the loop's first snapshot to now, for the files that its requests changed."""
    if not (requests := store.requests(order["loop"])):
        return {"diff": ""}
    now, paths = snapshot.take(store, order["hidden"]), set()
    for request in _closed(requests, now):
        trees = request["before"]["tree"], request["after"]["tree"]
        paths.update(split(store.git("diff-tree", "-r", "-z", "--name-only", *trees)))
    if not paths:
        return {"diff": ""}
    only = paths if len(paths) <= _MAX_DIFF_PATHS else ()
    running = store.start(
        "diff-tree", "-p", requests[0]["before"]["tree"], now["tree"], "--", *only
    )
    patch = running.output(limit=MAX_DIFF_BYTES)
    cut = "\n[The rest is cut off.]\n" if len(patch) == MAX_DIFF_BYTES else ""
    return {"diff": patch.decode(errors="replace") + cut}


def undo(store: Store, order: "Json") -> "Json":
    """An undo is recorded like a request, so the next one takes it back."""
    from fuse_daemon.features.checkpoints.inside import restore

    if not (recorded := store.requests(order["loop"])):
        return {"changes": [], "skipped": [], "applied": False}
    now = snapshot.take(store, order["hidden"])
    requests = _closed(recorded, now)
    last: Json = requests[-1] if requests else {"before": now, "after": now}
    sides = (restore.contents(store, side) for side in (last["before"], last["after"], now))
    plan = restore.plan(store, *sides)
    if applied := bool(order["apply"] and plan.actions):
        store.record(order["loop"], [*requests, {"time": time.time(), "before": now}])
        restore.apply(store, plan)
        # A restored file may be one that only the user's index brings into a snapshot.
        store.save("state", store.load("state") | {"user_index": 0})
        end(store, order)
    skipped = list(plan.skipped.items())[:_MAX_SKIPPED]
    return {
        "changes": [{"path": _shown(p), "action": action} for p, action in plan.actions.items()],
        "skipped": [{"path": _shown(p), "reason": reason} for p, reason in skipped],
        "applied": applied,
        "unfinished": last.get("unfinished", False),
    }


def _closed(requests: "list[Json]", now: "Json", unfinished: bool = True) -> "list[Json]":
    """Ends a request that is still open, and drops it if it changed nothing.

    An `unfinished` one is ended late, and so may hold edits of the user's.
    """
    ending = {"after": now, "unfinished": unfinished}
    ended = (request if "after" in request else request | ending for request in requests)
    return [request for request in ended if request["before"] != request["after"]]


def _shown(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def main() -> None:
    operations = {"begin": begin, "end": end, "diff": diff, "undo": undo}
    for order in map(json.loads, sys.stdin):
        try:
            os.chdir(order["workspace"])
            # New directories get the workspace's own permissions.
            os.umask(~os.stat(".").st_mode & 0o077)
            with open(f"{order['store']}/lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                store = Store(order["store"], order["workspace"], order["git"])
                answer = operations[order["operation"]](store, order)
        except (Refusal, OSError) as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)
