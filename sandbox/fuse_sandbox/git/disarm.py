"""Makes safe a `.git` that a sandbox may have written, as `git init` and `git clone` do.

Nothing is deleted: what the mirror would not have let out is moved to a folder that git ignores.
"""

import os
import re
import secrets
import stat
import tempfile
from collections.abc import Collection, Iterable
from contextlib import closing
from pathlib import Path

from fuse_sandbox.git import GitError, config, index, refs, rules, settings
from fuse_sandbox.git.folder import Folder
from fuse_sandbox.git.layout import inode, locate
from fuse_sandbox.git.mirror import make_scratch

_ASIDE = "fuse-untrusted"
_INERT = re.compile(
    r"HEAD|packed-refs|shallow|description|hooks/[\w-]+\.sample|info/refs"
    r"|(lfs/)?objects/(?!info/.*alt).*"
)


def disarm(paths: Iterable[Path], known: Collection[int], scratch: Path) -> list[str]:
    """`known` has the inodes of those that were guarded. No process of the sandbox may live."""
    new = [path for path in set(paths) if inode(path) and inode(path) not in known]
    return [n for path in new if not _made_by_user(path, known) for n in _disarm(path, scratch)]


def _made_by_user(dot_git: Path, known: Collection[int]) -> bool:
    """A new work tree or submodule whose git directory lies where no sandbox could write."""
    try:
        git_dir = locate(dot_git).git_dir
    except (OSError, GitError):
        return False
    guarded = any(path.name == ".git" and inode(path) in known for path in git_dir.parents)
    return guarded and dot_git.is_file() and dot_git.stat().st_nlink == 1


def _disarm(dot_git: Path, scratch: Path) -> list[str]:
    with closing(Folder(dot_git.parent)) as top:
        try:
            with (
                closing(Folder(dot_git)) as folder,
                tempfile.TemporaryDirectory(dir=scratch) as tmp,
            ):
                aside = f"{_ASIDE}-{secrets.token_hex(4)}"
                moved, urls = _clean(folder, aside, Path(tmp))
        except (OSError, GitError):
            # Only the name makes it a repository.
            aside = f".git-{_ASIDE}-{secrets.token_hex(4)}"
            os.chmod(top.fd, stat.S_IMODE(os.fstat(top.fd).st_mode) | stat.S_IRWXU)
            top.move(".git", aside)
            return [f"{dot_git} is no plain repository, so fuse renamed it to {aside}."]
    notes = []
    if moved:
        more = f" and {len(moved) - 5} more" if moved[5:] else ""
        notes.append(
            f"The repository {dot_git} appeared while a command ran, with files that could make "
            f"git run a program or show false history: {', '.join(moved[:5])}{more}. fuse moved "
            f"them to {dot_git / aside}. If they are the user's own, the user can move them back."
        )
    if urls:
        notes.append(
            f"fuse lists {', '.join(map(rules.without_credentials, urls))} in the new repository "
            f"{dot_git} as {settings.UNCONFIRMED}, and asks before that gets any credentials."
        )
    return notes


def _clean(folder: Folder, aside: str, scratch: Path) -> tuple[list[str], list[str]]:
    """The files that were moved, and the URLs that were marked."""
    values = config.parse(folder.read("config") or b"")
    if config.last(values, "extensions.refstorage", "files") != "files":
        raise GitError("it keeps its refs in a reftable")
    kept = config.skeleton(values) | settings.writable(values)
    make_scratch(scratch, folder.path / "objects", values)
    with closing(Folder(scratch)) as checker:
        names = (name.removeprefix("./") for name in folder.walk("."))
        moved = [name for name in names if not _harmless(folder, name, checker)]
    if all(kept.get(key) == value for key, value in values.items() if key != settings.UNCONFIRMED):
        moved = [name for name in moved if name != "config"]
    packed = folder.read("packed-refs") or b""
    for name in moved:
        folder.move(name, f"{aside}/{name}")
    if (allowed := refs.without(packed, _is_private)) != packed:
        folder.write(f"{aside}/packed-refs", packed)
        folder.write("packed-refs", allowed)
        moved.append("packed-refs")
    kept[settings.UNCONFIRMED] = settings.urls(kept)
    # Always a new file: the old one may have a second name in the work tree.
    folder.write("config", config.render({key: value for key, value in kept.items() if value}))
    return moved, kept[settings.UNCONFIRMED]


def _is_private(ref: str) -> bool:
    return bool(rules.ref_refusal(ref, None))


def _harmless(folder: Folder, name: str, checker: Folder) -> bool:
    if name.startswith(_ASIDE):
        return True
    status = os.stat(name, dir_fd=folder.fd, follow_symlinks=False)
    if not stat.S_ISREG(status.st_mode) or (status.st_nlink > 1 and name[:8] != "objects/"):
        return False
    if name == "index":
        return index.is_harmless(checker, folder.read(name) or b"")
    if rules.is_ref_name(name):
        return not _is_private(name)
    if _INERT.fullmatch(name) or rules.is_reflog(name):
        return True
    content = folder.read(name) or b""
    return rules.harmless_state(name, content) == content
