"""Undoes what a mount cannot prevent: creating a reserved file, or replacing a link there.

A mount needs a file to sit on, and making one would leave a stray file in the workspace.
"""

import os
import shutil
from pathlib import Path

from fuse_sandbox.plan import within
from fuse_sandbox.tables import table
from fuse_sandbox.view.roots import Roots
from fuse_sandbox.view.survey import LOCAL_CONFIG


def reserved_paths(roots: Roots) -> list[Path]:
    """The local config, and in a writable HOME what the user's programs run when they start."""
    names = table("home")["startup"] if within(roots.home, roots.writable) else ()
    return [roots.workspace / LOCAL_CONFIG, *(roots.home / name for name in names)]


class Reserved:
    def __init__(self, roots: Roots, keep_in: Path) -> None:
        self._keep_in = keep_in
        self._known = {path: _state(path) for path in reserved_paths(roots)}

    def is_vacant(self, path: Path) -> bool:
        """Whether writing this path would create a reserved one."""
        return within(path, (name for name, known in self._known.items() if known is None))

    def changed(self) -> bool:
        return any(_state(path) != known for path, known in self._known.items())

    def settle(self, *, by_user: bool) -> dict[Path, Path]:
        """Moves aside each file that took a reserved path, and returns where it went."""
        moved = {}
        for path, known in self._known.items():
            # What exists has a mount on it, so only the user can have changed that.
            if by_user or known == "" or _state(path) == known:
                self._known[path] = _state(path)
                continue
            if os.path.lexists(path):
                moved[path] = self._keep_in / f"refused-{os.urandom(4).hex()}{path.name}"
                shutil.move(path, moved[path])
            if known:
                path.symlink_to(known)
        return moved


def _state(path: Path) -> str | None:
    """Returns a link's destination, "" for any other file, or None if there is none."""
    try:
        return os.readlink(path)
    except FileNotFoundError:
        return None
    except OSError:
        return ""
