"""Brings back the index, a merge, the stash and refs, under git's own locks. No object is deleted.

Each part can be done again after an interruption. Refs come last, since the plan tells from them
how far an earlier attempt got.
"""

import os
from contextlib import suppress

from fuse_daemon.features.checkpoints.inside.process import GitFailure, GitProcess, joined
from fuse_daemon.features.checkpoints.inside.repository import SYMBOLIC, Repository
from fuse_daemon.features.checkpoints.inside.versions import blob_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuse_daemon.features.checkpoints.inside.store import Json

_REFLOG = ("-m", "fuse: rewind")
IDENTITY = {
    "GIT_AUTHOR_NAME": "fuse",
    "GIT_AUTHOR_EMAIL": "fuse@localhost",
    "GIT_COMMITTER_NAME": "fuse",
    "GIT_COMMITTER_EMAIL": "fuse@localhost",
}


def restore_git(repository: Repository, changes: "Json") -> None:
    if index := changes.get("index"):
        _restore_index(repository, index)
    progress = changes.get("progress", {})
    if operation := progress.get("operation"):
        _restore_operation(repository.git_dir, *operation)
    if stash := progress.get("stash"):
        _restore_stash(repository, *stash)
    if refs := changes.get("refs"):
        _restore_refs(repository, refs)


def _restore_index(repository: Repository, changes: "Json") -> None:
    removals, additions, sparse, intended = [], [], [], []
    for path, (now, target) in changes.items():
        if now:
            removals.append(f"0 {now.split()[2]}\t{path}")
        for entry in target.split(",") if target else ():
            # `git add -N` records an empty file, which a commit must not take for the content.
            if blob_id(b"") in entry and _has_content(f"{repository.top}/{path}"):
                intended.append(path)
            else:
                additions.append(f"{entry[2:]}\t{path}")
                sparse += [path] * entry.startswith("S")
    repository.git("update-index", "-z", "--index-info", stdin=joined(removals + additions))
    if sparse:
        repository.git("update-index", "--skip-worktree", "-z", "--stdin", stdin=joined(sparse))
    if intended:
        from_stdin = ("--pathspec-from-file=-", "--pathspec-file-nul")
        repository.git("add", "--force", "--intent-to-add", *from_stdin, stdin=joined(intended))


def _has_content(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0


def _restore_operation(git_dir: str, now: dict[str, str], target: dict[str, str]) -> None:
    for name in now.keys() - target.keys():
        os.unlink(f"{git_dir}/{name}")
        with suppress(OSError):
            os.removedirs(os.path.dirname(f"{git_dir}/{name}"))
    for name, text in target.items():
        _replace(f"{git_dir}/{name}", text)


def _restore_stash(repository: Repository, now: list[str], target: list[str]) -> None:
    if not target:
        users_git(repository, "update-ref", "-d", "refs/stash", now[-1].split()[0])
        return
    commits = [entry.split()[0] for entry in target]
    earlier = ["0" * len(commits[0]), *commits]
    _replace(f"{repository.common_dir}/refs/stash", f"{commits[-1]}\n")
    log = "".join(f"{old} {entry}\n" for old, entry in zip(earlier, target, strict=False))
    _replace(f"{repository.common_dir}/logs/refs/stash", log)


def _restore_refs(repository: Repository, changes: "Json") -> None:
    def rank(name: str) -> int:
        """`a` must go before `a/b` can come, but HEAD must leave a branch before that goes."""
        if changes[name][1]:
            return 2 if name == "HEAD" else 1
        clashes = (n.startswith(f"{name}/") or name.startswith(f"{n}/") for n in changes)
        return 0 if any(clashes) else 3

    for name in sorted(changes, key=rank):
        now, target = changes[name]
        expected = [] if now and now.startswith(SYMBOLIC) else [now or ""]
        if not target:
            users_git(repository, "update-ref", *_REFLOG, "--no-deref", "-d", name, *expected)
        elif target.startswith(SYMBOLIC):
            users_git(repository, "symbolic-ref", *_REFLOG, name, target.removeprefix(SYMBOLIC))
        else:
            users_git(repository, "update-ref", *_REFLOG, "--no-deref", name, target, *expected)


def users_git(repository: Repository, *arguments: str, stdin: bytes = b"") -> None:
    """With the repository's own config, but none of its hooks or remotes."""
    environment = {
        "GIT_DIR": repository.git_dir,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ALLOW_PROTOCOL": "none",
        **IDENTITY,
    }
    safe = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=")
    GitProcess([repository.store.program, *safe, *arguments], environment, stdin).output()


def _replace(path: str, text: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        descriptor = os.open(f"{path}.lock", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    except FileExistsError:
        raise GitFailure(f"{path}.lock exists. If no git is running, remove it") from None
    try:
        with open(descriptor, "wb") as file:
            file.write(os.fsencode(text))
        os.rename(f"{path}.lock", path)
    except OSError:
        os.unlink(f"{path}.lock")
        raise
