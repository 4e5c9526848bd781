"""Where fuse keeps the work trees of `--worktree`, and which checkout each was made from.

A tree lies at `<fuse home>/worktrees/<repository>/<name>`. Its record lies beside it, out of every
sandbox's reach, and outlives it, so that a conversation can go on in a tree that was removed.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import msgspec

FOLDER = "worktrees"


class TreeRecord(msgspec.Struct, frozen=True):
    # Of the branch.
    name: str
    # The top of the checkout that it was made from, in the file system's encoding.
    origin: bytes
    # The commit that it began at. Empty while the tree does not exist, or is not yet filled.
    base: str = ""
    # fuse made the branch, and so may delete it.
    owns_branch: bool = False
    version: int = 1

    @property
    def origin_path(self) -> Path:
        return Path(os.fsdecode(self.origin))


def tree_path(fuse_home: Path, origin: Path, name: str) -> Path:
    digest = hashlib.sha256(os.fsencode(origin)).hexdigest()[:8]
    return fuse_home.resolve() / FOLDER / f"{origin.name[:60]}-{digest}" / name.replace("/", "+")


def record_path(tree: Path) -> Path:
    return tree.with_name(f".{tree.name}.json")


def read_record(tree: Path) -> TreeRecord | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(record_path(tree).read_bytes(), type=TreeRecord)
    return None


def tree_around(fuse_home: Path, directory: Path) -> tuple[Path, TreeRecord] | None:
    """The tree of fuse's that holds this real path, whether or not it exists."""
    if FOLDER not in directory.parts:
        return None
    trees = fuse_home.resolve() / FOLDER
    steps = directory.relative_to(trees).parts[:2] if directory.is_relative_to(trees) else ()
    record = read_record(trees.joinpath(*steps)) if len(steps) == 2 else None
    return (trees.joinpath(*steps), record) if record else None


def is_in_a_tree(directory: Path) -> bool:
    return place_in_checkout(directory) is not None


def place_in_checkout(directory: Path) -> Path | None:
    """A tree's `project_directory`, for a caller that does not know fuse's home."""
    home = _home_of(directory)
    return project_directory(home, directory) if home else None


def tree_name(directory: Path) -> str:
    """What `--worktree` calls the tree that holds this folder, or ""."""
    found = (home := _home_of(directory)) and tree_around(home, directory)
    return found[1].name if found else ""


def _home_of(directory: Path) -> Path | None:
    homes = (folder.parent for folder in directory.parents if folder.name == FOLDER)
    return next((home for home in homes if tree_around(home, directory)), None)


def project_directory(fuse_home: Path, directory: Path) -> Path:
    """The directory whose settings apply: for a tree, the same place in the user's own checkout."""
    if found := tree_around(fuse_home, directory):
        return found[1].origin_path / directory.relative_to(found[0])
    return directory
