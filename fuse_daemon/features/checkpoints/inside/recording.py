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


def record(store: CheckpointStore, repository: Repository | None, scanner: Scanner) -> "list[Json]":
    """Returns the new steps. The caller commits."""
    requests = store.state["requests"]
    for _ in range(_ATTEMPTS - 1):
        try:
            return _record(store, repository, scanner)
        except (GitFailure, FileNotFoundError):
            # A running program can remove or rewrite a file while it is being read.
            store.load()
            store.state["requests"] = requests
    return _record(store, repository, scanner)


def _record(
    store: CheckpointStore, repository: Repository | None, scanner: Scanner
) -> "list[Json]":
    git_before = store.state.get("git")
    changes, tracked = observe(store, repository)
    snapshot = Snapshot(store, repository, scanner)
    # A revert can bring back a tracked file in a folder that is not searched.
    reverted = (journal.last_revert(store) or {}).get("changes", {}).get("files", ())
    changes["files"] = snapshot.take(tracked, reverted)
    steps, needed = [], set()
    for step in journal.attribute(store, changes):
        files = step["changes"].get("files", {})
        step["ignored"] = sorted(snapshot.ignored.intersection(files))
        needed |= {content_id(old) for old, _ in files.values()}
        if repository and git_before and step["changes"].keys() != {"files"}:
            refs = git_before["refs"], store.state["git"]["refs"]
            step |= journal.describe_git(step, repository, *refs)
        step["made_repository"] = bool(repository and not git_before)
        steps.append(journal.append(store, step))
    Contents(store, repository.lender if repository else "").take_over(needed)
    return steps
