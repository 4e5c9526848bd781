"""Finds files that look like config and are not read, so that their rules do not lapse unseen."""

import os
from contextlib import suppress
from itertools import product
from pathlib import Path

from fuse_daemon.core.config import local_file

_SUFFIXES = (".yml", ".yaml", ".YML", ".YAML", ".yml.txt", ".yaml.txt")
_USER_STEMS = ("config", "Config")
_LOCAL_STEMS = (".fuse.local", "fuse.local", ".fuse-local", ".fuse")


def unread_user_files(path: Path) -> list[str]:
    return _near_misses(path, _USER_STEMS)


def unread_local_files(path: Path) -> list[str]:
    warnings = _near_misses(path, _LOCAL_STEMS)
    top = next((folder for folder in path.parents if os.path.lexists(folder / ".git")), path.parent)
    for folder in path.parents[1 : len(path.parent.parts) - len(top.parts) + 1]:
        for name in (local_file.NAME, ".fuse.local.yaml"):
            if _is_another_file(folder / name, path):
                warnings.append(f"{folder / name} is not read: only {path} applies here.")
    return warnings


def _near_misses(path: Path, stems: tuple[str, ...]) -> list[str]:
    folder, names = str(path.parent), map("".join, product(stems, _SUFFIXES))
    others = [path.with_name(name) for name in names if os.path.lexists(f"{folder}/{name}")]
    fix = "Move its settings into" if os.path.lexists(path) else "Rename it to"
    return [
        f"{other} is not read. {fix} {path.name}."
        for other in others
        if other != path and _is_another_file(other, path)
    ]


def _is_another_file(other: Path, path: Path) -> bool:
    """A link from one name to the other is a way to have it read."""
    if not os.path.lexists(other):
        return False
    with suppress(OSError):
        return not other.samefile(path)
    return True
