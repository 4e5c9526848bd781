"""The directories that a sandbox shares with the host."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from fuse_sandbox.plan import is_system, within
from fuse_sandbox.spec import Mount
from fuse_sandbox.tables import table

_KERNEL = (Path("/proc"), Path("/sys"), Path("/dev"))


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


def is_mountable(path: Path) -> bool:
    return path != path.parent and (not within(path, _KERNEL) or within(path, [Path("/dev/shm")]))


class Roots(Struct, frozen=True):
    """The directories that a sandbox can read and write, as real paths."""

    workspace: Path
    # The top of the repository that holds the workspace, or the workspace.
    top: Path
    home: Path
    # Hidden wherever it is, but for the roots inside it.
    private: Path
    writable: tuple[Path, ...]
    readable: tuple[Path, ...] = ()

    def shared(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys((self.workspace, self.top, *self.writable, *self.readable)))

    def exposes(self, path: Path) -> bool:
        return within(path, self.shared()) or is_system(path)

    def is_personal(self, name: str) -> bool:
        """Whether this entry of HOME stays hidden when HOME is shared."""
        names = table("home")
        return name in names["private"] or (name[0] == "." and name not in names["project"])

    def is_covered(self, path: Path, shown: Sequence[Path] = ()) -> bool:
        """Whether the path is in a hidden folder, and in no root or `shown` folder within it."""
        personal = self.home in path.parents and self.is_personal(path.parts[len(self.home.parts)])
        cover = self.home / path.parts[len(self.home.parts)] if personal else self.private
        inner = [root for root in shown or self.shared() if within(root, [cover])]
        return within(path, [cover]) and not within(path, inner)

    def is_steerable(self, path: Path) -> bool:
        """Whether a command could redirect this existing path, by planting a link on its way."""
        writable = tuple(f"{root}/".replace("//", "/") for root in self.writable)
        parent = os.path.realpath(path.anchor or ".")
        for name in path.parts[bool(path.anchor) :] or ("",):
            if f"{parent}/".startswith(writable):
                return True
            entry = os.path.join(parent, name)
            if not os.path.islink(entry):
                parent = os.path.normpath(entry)
            elif self.is_steerable(Path(parent, os.readlink(entry))):
                return True
            else:
                parent = os.path.realpath(entry)
        return False

    def read_only(self, path: Path) -> list[Mount]:
        """Mounts for something outside the roots, if it exists and is safe to follow."""
        if not path.is_absolute() or not os.path.exists(path):
            return []
        source = real(path)
        if not is_mountable(source) or within(self.home, [source]) or source == self.private:
            return []
        if self.is_steerable(path) and not (source == path and self.is_covered(path)):
            return []
        if within(source, self.shared()) and not self.is_covered(source):
            return aliases(source, path)
        return [Mount.read(source), *aliases(source, path)]


def aliases(source: Path, named: Path) -> list[Mount]:
    """Links another name to a mounted directory. A second mount would lack its covers."""
    named = Path(os.path.normpath(named))
    return [] if source == named else [Mount.link(source, named)]


def shell_aliases(roots: Roots, directory: str) -> list[Mount]:
    """The project under the name that the user's shell has for it, which may hold a link."""
    path = Path(directory)
    if not path.is_absolute() or real(path) != roots.workspace:
        return []
    named = next(up for up in (*reversed(path.parents), path) if within(real(up), [roots.top]))
    return aliases(real(named), named)


def enclosing_dot_git(workspace: Path, home: Path) -> Path | None:
    """The `.git` above a workspace. One at HOME or higher would open all of HOME to the sandbox."""
    for folder in workspace.parents:
        if home.is_relative_to(folder):
            break
        if os.path.lexists(folder / ".git"):
            return folder / ".git" if (folder / ".git").lstat().st_uid == os.geteuid() else None
    return None
