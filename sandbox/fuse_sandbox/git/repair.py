"""At the Landlock level, puts back the hooks and settings that a command changed."""

import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path

from fuse_sandbox.git import GitError, config, protected, rules, settings
from fuse_sandbox.git.disarm import disarm
from fuse_sandbox.git.folder import Folder
from fuse_sandbox.git.layout import Layout, inode, locate
from fuse_sandbox.git.saved_path import Content, SavedPath
from fuse_sandbox.spec import SYSTEM_PATH
from fuse_sandbox.view.roots import Roots
from fuse_sandbox.view.survey import LOCAL_CONFIG

# In a git directory: what names a program, or changes what history shows.
_LOADED = (
    *("config", "config.worktree", "commondir", "hooks"),
    *("info/attributes", "info/grafts", "objects/info/alternates"),
)
# A link in the place of one of these would bring other files in.
_FOLDERS = ("info", "objects", "objects/info", "modules", "worktrees")
_OWN_COMMON_DIR = b"../..\n"
_MAX_MODULE_DEPTH = 8


class GitRepair:
    """Blocking. `nested` lists the `.git` entries below the workspace."""

    def __init__(
        self,
        roots: Roots,
        environment: Mapping[str, str],
        nested: Callable[[], Iterable[Path]],
        scratch: Path,
    ) -> None:
        self._roots, self._environment = roots, environment
        self._nested, self._scratch = nested, scratch
        self._saved: dict[Path, SavedPath] = {}
        self._dot_gits: set[Path] = set()
        self._common_dirs: set[Path] = set()
        # The repository that holds the workspace, and what the user's git sees there.
        self.layout: Layout | None = None
        self.settings: list[config.Setting] = []
        self.accept()

    def is_untouched(self) -> bool:
        return (
            all(saved.is_untouched() for saved in self._saved.values())
            and self._present() == self._dot_gits
            and all(path in self._saved for path, _ in self._inner())
        )

    def accept(self) -> None:
        """Takes the files as they are for the user's own."""
        roots, environment = self._roots, self._environment
        self._dot_gits, self._common_dirs = self._present(), set()
        wanted = {roots.workspace / LOCAL_CONFIG: True} | dict.fromkeys(self._dot_gits, False)
        found: list[tuple[Layout | None, list[config.Setting]]] = []
        if shutil.which("git", path=SYSTEM_PATH):
            found.append((None, config.read_settings(None, environment)))
            self.settings = found[0][1]
        for dot_git in self._dot_gits:
            folders = {dot_git} if dot_git.is_dir() and not dot_git.is_symlink() else set()
            with suppress(OSError, GitError):
                layout = locate(dot_git)
                folders |= {layout.git_dir, layout.common_dir}
                self._common_dirs.add(layout.common_dir)
                with closing(Folder(layout.git_dir)) as folder:
                    found.append((layout, config.read_settings(folder, environment)))
                if dot_git.parent == roots.top:
                    self.layout, self.settings = found[-1]
            wanted |= {path: deep for each in folders for path, deep in _in_git_dir(each)}
        for known, values in found:
            named = protected.find(known, values, environment, roots.writable, lambda _: False)
            wanted |= dict.fromkeys((*named.paths, *named.links), True)
        wanted |= dict(self._inner())
        self._saved = {path: SavedPath(path, deep=deep) for path, deep in wanted.items()}

    def repair(self, *, quiet: bool) -> list[str]:
        """`quiet`: no process lives in the sandbox. A new repository waits for that."""
        for path, deep in self._inner():
            self._saved.setdefault(path, SavedPath(path, deep=deep, existed=False))
        notes = []
        # A folder comes before what it holds.
        for path, saved in sorted(self._saved.items()):
            try:
                notes += [] if saved.is_untouched() else self._put_back(saved)
            except (OSError, GitError) as error:
                notes.append(
                    f"{path} changed while a command ran, and fuse could not put it back: {error}. "
                    "Look at it before you run git there."
                )
        if quiet:
            notes += disarm(self._present() - self._dot_gits, (), self._scratch)
            self.accept()
        return notes

    def _put_back(self, saved: SavedPath) -> list[str]:
        path = saved.path
        with suppress(OSError, GitError):
            now = saved.read(bounded=True)
            # Gone with its repository or folder, it runs nothing.
            gone = not now and (path.name == ".git" or not os.path.lexists(path.parent))
            if now == saved.content or gone:
                return []
            if (notes := _harmless_change(path, saved.content, now)) is not None:
                saved.content = now
                return notes
        aside = saved.restore()
        return [
            f"{path} changed while a command or job ran, and only the user may change it. "
            "fuse put it back." + f" The changed version is at {aside}." * bool(aside)
        ]

    def _present(self) -> set[Path]:
        tops = {self._roots.top / ".git", self._roots.workspace / ".git"}
        return {path for path in tops if inode(path, resolved=True)} | {
            *filter(inode, self._nested())
        }

    def _inner(self) -> Iterator[tuple[Path, bool]]:
        """The same files for each work tree and submodule, also for one that is not checked out."""
        for common_dir in self._common_dirs:
            for tree in _entries(f"{common_dir}/worktrees"):
                yield from ((tree / "commondir", True), (tree / "config.worktree", True))
            yield from _modules(f"{common_dir}/modules", _MAX_MODULE_DEPTH)


def _in_git_dir(folder: Path) -> Iterator[tuple[Path, bool]]:
    yield from ((folder / name, True) for name in _LOADED)
    yield from ((folder / name, False) for name in _FOLDERS)


def _modules(folder: str, depth: int) -> Iterator[tuple[Path, bool]]:
    for module in _entries(folder) if depth else ():
        yield module, False
        if not module.is_symlink():
            is_git_dir = os.path.lexists(module / "HEAD")
            yield from _in_git_dir(module) if is_git_dir else ()
            yield from _modules(f"{module}/modules" if is_git_dir else str(module), depth - 1)


def _entries(folder: str) -> list[Path]:
    with suppress(OSError):
        names = [] if os.path.islink(folder) else os.listdir(folder)
        return [Path(folder, name) for name in names if ".fuse-untrusted-" not in name]
    return []


def _harmless_change(path: Path, before: Content, now: Content) -> list[str] | None:
    """What to say of a change that the full level would let out too, or None for any other."""
    mode, data = now.get(path, (0, b""))
    if not stat.S_ISREG(mode):
        return None
    if path.name == "commondir":
        return [] if path.parent.parent.name == "worktrees" and data == _OWN_COMMON_DIR else None
    if path.name != "config" or path not in before or len(data) > 1 << 20:
        return None
    old, new = config.parse(before[path][1]), config.parse(data)
    changed = {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}
    removed = settings.writable(old).keys() - new.keys()
    if not changed <= settings.writable(new).keys() | removed:
        return None
    added = (url for url in settings.urls(new) if url not in settings.urls(old))
    return [f"A command added {rules.without_credentials(url)} to {path}." for url in added]
