"""The journal: what changed between two snapshots, and whose doing it was.

A step is a file `steps/LOOP/NUMBER.json`. Its `changes` map each part (`files`, `refs`, `index`,
`progress`) and name to the old and new value. Its `source` is one of:
- `call`: only calls of this loop were running.
- `shared`: calls of another loop were running too, so either may have made the changes.
- `outside`: no call was running. The user or a background job made them.
- `mixed`: a call named the file, and it changed again between that call's end and its snapshot.
- `revert`: an undo or a rewind.

The state's `requests` are those under way, with their running calls. The process that serves one
locks `running/REQUEST`, and touches it while a call runs, so its death and the time of it show.

The snapshot after a call is taken while the user already sees its result. For that snapshot, the
request has the time at which the call `ended`, and the calls `still_running`.

A request's `unchecked` lists the calls after which only the files that the kernel named were saved.
Each has the `time` of its end, and that of the last comparison of all files (`since`). What the
next comparison finds goes to them by the time at which it changed.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile

from fuse_daemon.features.checkpoints.inside.liveness import last_seen
from fuse_daemon.features.checkpoints.inside.repository import SYMBOLIC, Repository, head_commit
from fuse_daemon.features.checkpoints.inside.store import CheckpointStore
from fuse_daemon.features.checkpoints.inside.versions import TICK_NS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuse_daemon.features.checkpoints.inside.store import Json

HEARTBEAT_SECONDS = 0.2
UNCERTAIN = ("shared", "outside", "mixed")

# A request, a source, the ids of calls, and when they ended if that was before the snapshot.
Author = tuple[str, str, tuple[str, ...], float | None]


def numbers(store: CheckpointStore, loop: str) -> list[int]:
    names = (name.removesuffix(".json") for name in store.names(f"steps/{loop}"))
    return sorted(int(name) for name in names if name.isdecimal())


def read_step(store: CheckpointStore, loop: str, number: int) -> "Json":
    return store.read(f"steps/{loop}/{number}.json")


def steps(store: CheckpointStore, loop: str) -> "list[Json]":
    return [read_step(store, loop, number) for number in numbers(store, loop)]


def newest_first(store: CheckpointStore, loop: str = "") -> "Iterator[Json]":
    loops = [loop] if loop else store.names("steps")
    for number, owner in sorted(((n, o) for o in loops for n in numbers(store, o)), reverse=True):
        yield read_step(store, owner, number)


def sum_up(store: CheckpointStore, loop: str, request: str) -> "Json | None":
    """Counts the files and commits of a loop's latest request. None if it changed nothing."""
    latest = takewhile(lambda step: step.get("request") == request, newest_first(store, loop))
    own = [step for step in latest if step["source"] != "outside"][::-1]
    if not any((net := net_changes(own)).values()):
        return None
    return {"files": len(net.get("files", ())), "commits": sum(len(s["commits"]) for s in own)}


def append(store: CheckpointStore, step: "Json") -> "Json":
    store.state["steps"] += 1
    step = {"time": time.time(), "calls": [], "ignored": [], "commits": []} | step
    step["number"] = store.state["steps"]
    store.write(f"steps/{step['loop']}/{step['number']}.json", step)
    return step


def covered_from(store: CheckpointStore, loop: str) -> int | None:
    """The event from which on the journal has all of this loop's steps."""
    name = f"steps/{loop}/covered.json"
    return int(store.read(name)["seq"]) if store.exists(name) else None


def cover_from(store: CheckpointStore, loop: str, seq: int) -> None:
    store.write(f"steps/{loop}/covered.json", {"seq": seq})


def last_revert(store: CheckpointStore) -> "Json | None":
    """The revert that is unfinished, or whose effects no snapshot has seen yet."""
    mark = store.state["reverting"]
    if mark and store.exists(f"steps/{mark['loop']}/{mark['number']}.json"):
        return read_step(store, mark["loop"], mark["number"]) | {"finished": mark["finished"]}
    return None


def died(store: CheckpointStore) -> dict[str, float]:
    """The requests whose process is gone, with the last time that each was seen alive."""
    seen = {name: last_seen(f"{store.path}/running/{name}") for name in store.state["requests"]}
    return {request: when for request, when in seen.items() if when is not None}


def attribute(store: CheckpointStore, changes: "Json", reported: set[str]) -> "list[Json]":
    """Sorts changes into steps, not yet appended, and forgets the requests that have died.

    `reported` are the paths that the kernel has named since the last snapshot.
    """
    requests, dead = store.state["requests"], died(store)
    reverted = (last_revert(store) or {}).get("changes", {})
    shares: dict[Author, Json] = {}
    for part, changed in changes.items():
        for name, change in changed.items():
            if name in reverted.get(part, ()) and reverted[part][name][1] == change[1]:
                continue
            path = name if part == "files" else None
            unreported = path and change[0] and path not in reported
            found_late = _unchecked(requests, name) if unreported else []
            for author in found_late or _authors(requests, dead, path):
                shares.setdefault(author, {}).setdefault(part, {})[name] = change
    found = [
        {
            "loop": requests[request]["loop"],
            "request": request,
            "seq": requests[request]["seq"],
            "source": source,
            "calls": list(calls),
            "unfinished": request in dead,
            "changes": share,
        }
        | ({"time": ended} if ended else {})
        for (request, source, calls, ended), share in shares.items()
    ]
    for request in dead:
        del requests[request]
    if store.state["reverting"] and store.state["reverting"]["finished"]:
        store.state["reverting"] = None
    return found


def describe_git(step: "Json", repository: Repository, before: "Json", after: "Json") -> "Json":
    """The commit that was checked out on each side of a step, and the commits that it made."""

    def commits(refs: "Json") -> list[str]:
        return [value for value in refs.values() if value and not value.startswith(SYMBOLIC)]

    tips = commits({name: new for name, (_, new) in step["changes"].get("refs", {}).items()})
    made = None
    if tips:
        remote = repository.refs("refs/remotes", ()) | {"HEAD": None}
        made = repository.commits(tips, commits(before) + commits(remote))
    return {"head": [head_commit(before), head_commit(after)], "commits": made or []}


def net_changes(ordered: "list[Json]") -> "Json":
    """Each part's names, with the first old value and the last new one, where those differ."""
    net: Json = {}
    for step in ordered:
        for part, changed in step["changes"].items():
            for name, (old, new) in changed.items():
                net.setdefault(part, {}).setdefault(name, [old, new])[1] = new
    net = {
        part: {n: c for n, c in changed.items() if c[0] != c[1]} for part, changed in net.items()
    }
    return {part: changed for part, changed in net.items() if changed}


def _authors(requests: "Json", dead: dict[str, float], path: str | None) -> list[Author]:
    """Whose doing a change to this file is or, with no path, a change to git's state."""
    for request, facts in requests.items():
        if path and "still_running" in facts and _was_written_after(path, facts["ended"]):
            since = facts | {"calls": facts["still_running"], "ended": None}
            if _names(facts, path) and not _names(since, path):
                return [(request, "mixed", _call_ids(facts), None)]
            requests = requests | {request: since}
    if not (owners := _owners(requests, dead, path)):
        present = (r for r in requests if r not in dead or requests[r]["calls"])
        return [(request, "outside", (), None) for request in present]
    sure = len(owners) == 1 and not _is_contested(requests[owners[0]], path)
    source = "call" if sure else "shared"
    return [(r, source, _call_ids(requests[r]), requests[r].get("ended")) for r in owners]


def _call_ids(request: "Json") -> tuple[str, ...]:
    return tuple(call["id"] for call in request["calls"])


def _was_written_after(path: str, moment: float) -> bool:
    """Not for a file that is gone. If the user deleted it, bringing it back loses nothing."""
    with suppress(OSError):
        if os.lstat(path).st_ctime > moment:
            from fuse_daemon.features.checkpoints.inside.watch import is_local  # Slow to import.

            # Another machine's clock may be ahead.
            return is_local()
    return False


def _unchecked(requests: "Json", path: str) -> list[Author]:
    """The first of the unchecked calls that ended after this file changed, if there is one."""
    for request, facts in requests.items():
        for entry in facts.get("unchecked", ()):
            if entry["since"] - TICK_NS / 1e9 <= _changed_at(path) <= entry["time"]:
                return [(request, "call", tuple(entry["calls"]), entry["time"])]
    return []


def _changed_at(path: str) -> float:
    """For a file that is gone, its folder tells."""
    while path and not os.path.lexists(path):
        path = os.path.dirname(path)
    with suppress(OSError):
        return os.lstat(path or ".").st_ctime
    return float("inf")


def _owners(requests: "Json", dead: dict[str, float], path: str | None) -> list[str]:
    """The requests whose calls can have changed this file or, with no path, git's state."""
    named, others = [], []
    for request, facts in requests.items():
        if request in dead and (path is None or _changed_after(path, dead[request])):
            continue
        if _names(facts, path):
            named.append(request)
        elif any(call["paths"] is None for call in facts["calls"]):
            others.append(request)
    return named or others


def _names(request: "Json", path: str | None) -> bool:
    """Whether a call said that it would change this file, or remove a folder above it."""
    names = (name for call in request["calls"] for name in call.get("named", ()))
    return path is not None and any(
        name == path or (path.startswith(f"{name}/") and not os.path.lexists(name))
        for name in names
    )


def _is_contested(request: "Json", path: str | None) -> bool:
    """Whether a call in an overlapping workspace can have changed it too."""
    contested = request["contested"]
    if path is None:
        return bool(contested["git"])
    if _names(request, path):
        return False
    return any(p in (".", path) or path.startswith(f"{p}/") for p in contested["paths"])


def _changed_after(path: str, last_heartbeat: float) -> bool:
    with suppress(OSError):
        return os.lstat(path).st_ctime > last_heartbeat + 2 * HEARTBEAT_SECONDS
    return False
