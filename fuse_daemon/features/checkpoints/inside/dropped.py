"""Gives a ref to what a revert takes out of git's state, so that `git gc` leaves it.

Any of it may be the user's: what they do while a command runs can pass for the command's.
"""

from fuse_daemon.features.checkpoints.inside.process import joined, split
from fuse_daemon.features.checkpoints.inside.repository import (
    DROPPED,
    SYMBOLIC,
    Repository,
    head_commit,
)
from fuse_daemon.features.checkpoints.inside.restore_git import IDENTITY, users_git

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuse_daemon.features.checkpoints.inside.store import Json

# The files of a merge or rebase that may be all that names a commit.
_OPERATION_KINDS = {
    "MERGE_AUTOSTASH": "stash",
    "autostash": "stash",
    "MERGE_HEAD": "commit",
    "orig-head": "commit",
}


class Dropped:
    def __init__(self, repository: Repository, changes: "Json") -> None:
        self._repository, self._refs = repository, repository.refs()
        # Each object by the name of the ref that will hold it.
        self.objects = self._find_objects(changes)
        self.staged = self._find_staged(changes.get("index", {}))

    def keep(self) -> None:
        """Call it before git's state changes. It can be done again."""
        objects = dict(self.objects)
        if self.staged:
            commit = self._commit_staged()
            objects[_ref("staged", commit)] = commit
        if objects:
            orders = joined((f"update {name} {value}" for name, value in objects.items()), "\n")
            users_git(self._repository, "update-ref", "--no-deref", "--stdin", stdin=orders)

    def _find_objects(self, changes: "Json") -> dict[str, str]:
        repository, moves = self._repository, changes.get("refs", {})
        progress, found = changes.get("progress", {}), []
        now, target = progress.get("stash", ([], []))
        found += [("stash", entry.split()[0]) for entry in now if entry not in target]
        now, target = progress.get("operation", ({}, {}))
        for name, text in now.items():
            if (kind := _OPERATION_KINDS.get(name.rpartition("/")[2])) and text != target.get(name):
                found += [(kind, word) for word in text.split()]
        after = self._refs | {name: target for name, (_, target) in moves.items()}
        staying = [value for value in after.values() if value and SYMBOLIC not in value]
        for name, (tip, _) in moves.items():
            if tip and SYMBOLIC not in tip and tip not in staying:
                # A tag may have a message of its own, even if its commit stays.
                if name.startswith("refs/tags/"):
                    found.append(("tag", tip))
                elif repository.commits([tip], staying) != []:
                    found.append(("commit", tip))
        present = repository.store.present((value for _, value in found), **repository.variables)
        return {_ref(kind, value): value for kind, value in found if value in present}

    def _find_staged(self, index: "Json") -> list[str]:
        """The entries that go and that HEAD's commit lacks, as `update-index` reads them."""
        repository, head = self._repository, head_commit(self._refs)
        paths = {path for path, (now, _) in index.items() if now}
        if paths and head:
            listing = ("diff-index", "--cached", "--name-only", "--ita-invisible-in-index", "-z")
            paths.intersection_update(split(repository.git(*listing, head, "--")))
        entries = [(path, *e.split()[1:]) for path in paths for e in index[path][0].split(",")]
        present = repository.store.present((entry[2] for entry in entries), **repository.variables)
        return [
            f"{mode} {blob}\t{path}{'' if stage == '0' else f'~{stage}'}"
            for path, mode, blob, stage in sorted(entries)
            if blob in present
        ]

    def _commit_staged(self) -> str:
        repository = self._repository
        variables = repository.variables | IDENTITY
        variables["GIT_INDEX_FILE"] = repository.store.incoming("staged-index")
        variables["GIT_OBJECT_DIRECTORY"] = repository.objects

        def git(*arguments: str, stdin: bytes = b"") -> str:
            output = repository.store.git(
                "-C", repository.top, *arguments, stdin=stdin, **variables
            )
            return output.decode().strip()

        git("update-index", "-z", "--index-info", stdin=joined(self.staged))
        return git("commit-tree", "-m", "Staged before an undo or rewind", git("write-tree"))


def _ref(kind: str, value: str) -> str:
    return f"{DROPPED}{kind}-{value[:12]}"
