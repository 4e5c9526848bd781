"""Takes a snapshot, and writes what changed to the journal."""

from fuse_daemon.features.checkpoints.inside import journal
from fuse_daemon.features.checkpoints.inside.process import GitFailure
from fuse_daemon.features.checkpoints.inside.repository import Repository, observe
from fuse_daemon.features.checkpoints.inside.scan import Scanner
from fuse_daemon.features.checkpoints.inside.snapshot import Snapshot
from fuse_daemon.features.checkpoints.inside.store import CheckpointStore
from fuse_daemon.features.checkpoints.inside.versions import Contents, content_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuse_daemon.features.checkpoints.inside.store import Json

_ATTEMPTS = 3


def record(
    store: CheckpointStore,
    repository: Repository | None,
    scanner: Scanner,
    only: list[str] | None = None,
) -> "list[Json]":
    """Returns the new steps. The caller commits. `only` are the files that a file tool changes."""
    requests = store.state["requests"]
    for _ in range(_ATTEMPTS - 1):
        try:
            return _record(store, repository, scanner, only)
        except (GitFailure, FileNotFoundError):
            # A running program can remove or rewrite a file while it is being read.
            store.load()
            store.state["requests"] = requests
    return _record(store, repository, scanner, only)


def copy_borrowed(store: CheckpointStore, repository: Repository | None) -> None:
    """Copies the old contents that steps need from the user's repository. The caller commits."""
    needed = store.state.pop("borrowed", ())
    Contents(store, repository.lender if repository else "").take_over(needed)


def _record(
    store: CheckpointStore, repository: Repository | None, scanner: Scanner, only: list[str] | None
) -> "list[Json]":
    git_before = store.state.get("git")
    snapshot = Snapshot(store, repository, scanner)
    if only is not None and _can_wait(store, scanner):
        inside = [path for path in only if {".", "..", ".git"}.isdisjoint(path.split("/"))]
        changes = {"files": snapshot.take({}, inside, search=False)}
    else:
        changes, tracked = observe(store, repository)
        # A revert can bring back a tracked file in a folder that is not searched.
        reverted = (journal.last_revert(store) or {}).get("changes", {}).get("files", ())
        changes["files"] = snapshot.take(tracked, reverted)
    steps, needed = [], set(store.state.pop("borrowed", ()))
    for step in journal.attribute(store, changes, scanner.reported):
        files = step["changes"].get("files", {})
        step["ignored"] = sorted(snapshot.ignored.intersection(files))
        needed |= {content_id(old) for old, _ in files.values()}
        if repository and git_before and step["changes"].keys() != {"files"}:
            refs = git_before["refs"], store.state["git"]["refs"]
            step |= journal.describe_git(step, repository, *refs)
        step["made_repository"] = bool(store.state["git"] and not git_before)
        steps.append(journal.append(store, step))
    store.state["borrowed"] = sorted(needed)
    # Else the user's index still keeps them from `git gc`, and the helper's next pause will do.
    if scanner.has_compared or "index" in changes:
        copy_borrowed(store, repository)
    for request in store.state["requests"].values() if scanner.has_compared else ():
        request.pop("unchecked", None)
    return steps


def _can_wait(store: CheckpointStore, scanner: Scanner) -> bool:
    """Whether a later snapshot would tell as well who made any other change."""
    state = store.state
    calls = [call for request in state["requests"].values() for call in request["calls"]]
    settled = not state["reverting"] and state["hidden"] == scanner.hidden
    return (
        settled
        and len(state["requests"]) == 1
        and len(calls) <= 1
        and all(c["paths"] for c in calls)
    )
