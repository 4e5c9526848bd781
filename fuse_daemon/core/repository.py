"""The repository around a workspace, and which of its files fuse may open by itself."""

import os
import stat
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from fuse_daemon.core.errors import BadRequest, Forbidden, FuseError
from fuse_policy.sensitive import hidden_rule, path_rules
from fuse_sandbox.plan import within
from fuse_sandbox.view.roots import enclosing_dot_git, real

_MAX_POINTER_BYTES = 4096


def repository_root(workspace: Path, home: Path) -> Path:
    """The top of the work tree, or the workspace if it is in none."""
    if os.path.lexists(workspace / ".git"):
        return workspace
    dot_git = enclosing_dot_git(workspace, real(home))
    return dot_git.parent if dot_git else workspace


def main_work_tree(root: Path) -> Path | None:
    """Any repository can claim to be a work tree, so the main one must point back at it."""
    with suppress(FuseError, OSError, ValueError):
        if not (root / ".git").is_file() or (root / ".git").is_symlink():
            return None
        with open(root / ".git", "rb") as file:
            claim = os.fsdecode(file.read(_MAX_POINTER_BYTES)).strip().removeprefix("gitdir: ")
        entry = Path(os.path.realpath(root / claim))
        if entry.parts[-3:-1] == (".git", "worktrees"):
            back = os.fsdecode(read_inside(entry, entry / "gitdir", _MAX_POINTER_BYTES)).strip()
            if os.path.realpath(entry / back) == str(root / ".git"):
                return entry.parents[2]
    return None


def folders_down(root: Path, folder: Path) -> list[Path]:
    """From `root` to `folder`, both included. Empty if `folder` lies elsewhere."""
    if not within(folder, [root]):
        return []
    below = folder.parts[len(root.parts) :]
    return [root.joinpath(*below[:depth]) for depth in range(len(below) + 1)]


def resolve_inside(root: Path, path: Path, hide: Sequence[str] = ()) -> Path:
    """The real path. Raises Forbidden if it leaves the repository or may hold a secret."""
    target = real(path)
    if not target.is_relative_to(root):
        raise Forbidden("it leads out of the repository.")
    parts = list(target.relative_to(root).parts)
    rules = (hidden_rule(tuple(hide), str(root), "/~"), *path_rules("secret", "/~"))
    if ".git" in parts or any(rule.covers(str(target), parts) for rule in rules):
        raise Forbidden("it is a hidden file, or may hold a secret.")
    return target


def read_inside(root: Path, path: Path, max_bytes: int) -> bytes:
    """For what must be known before a sandbox exists. Never pass the content to a model.

    It opens one name at a time, so a link that appears meanwhile cannot lead elsewhere.
    """
    names = resolve_inside(root, path).relative_to(root).parts
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
    try:
        with ExitStack() as stack:
            descriptor = None
            for name in (str(root), *names):
                descriptor = os.open(name, flags, dir_fd=descriptor)
                stack.callback(os.close, descriptor)
            assert descriptor is not None
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise BadRequest("it is not a regular file.")
            if status.st_size > max_bytes:
                raise BadRequest(f"it is larger than {max_bytes >> 10} KiB. Shorten it.")
            return os.pread(descriptor, status.st_size, 0)
    except OSError as error:
        raise BadRequest(f"{error.strerror}.") from None
