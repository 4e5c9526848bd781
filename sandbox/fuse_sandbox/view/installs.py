"""Separates a project's installed packages from the user's caches.

pnpm, uv, bun and conda install by hard link. A write to such a file in the workspace would change
the cache, and so every other project. Each gets a copy of its own before a sandbox starts.
"""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

from fuse_sandbox.plan import within
from fuse_sandbox.spec import Mount
from fuse_sandbox.tables import table
from fuse_sandbox.view.home import SandboxHome
from fuse_sandbox.view.roots import Roots, real

MAX_SEPARATED_BYTES = 2 << 30
MAX_FOLDERS = 500
_DEPTH = 3
_SPARE_BYTES = 256 << 20
_WORTH_TELLING_BYTES = 50 << 20
_INSTALL_MARKERS = ("pyvenv.cfg", "conda-meta", ".modules.yaml")
_BUN_MARKERS = ("../bun.lock", "../bun.lockb", ".bun")
_CHANGE_WITH_AN_INSTALL = ("bin", "conda-meta", ".modules.yaml", ".pnpm", "lib/*/site-packages")
_NO_FOLLOW = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def separate_installs(home: SandboxHome, installs: list[Path]) -> None:
    for folder in installs:
        name = hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
        record = home.state / "separated" / name
        with suppress(OSError):
            if record.read_text() == stamp(folder):
                continue
        try:
            size = _separate(home.roots.workspace, folder)
        except OSError as error:
            if real(folder) == folder and folder.is_dir():
                home.mounts.append(Mount.read(folder))
                home.warnings.append(
                    f"{folder} is read-only in the sandbox: its files may be hard links to your "
                    f"package cache, and could not be copied ({error}). Install them again with "
                    "UV_LINK_MODE=copy, pnpm's package-import-method=copy, or conda's --copy."
                )
            continue
        if size > _WORTH_TELLING_BYTES:
            home.warnings.append(
                f"The files in {folder} were hard links to your package cache. They are now copies "
                f"({size >> 20} MiB), so that no command can change the cache."
            )
        record.parent.mkdir(exist_ok=True)
        record.write_text(stamp(folder))


def find_projects(roots: Roots) -> tuple[list[Path], list[Path]]:
    """The folders with a project's file, and those with installed packages. Shallowest first."""
    project_files = {tool["project_file"] for tool in table("environments").values()}
    project_files |= {"environment.yml", "environment.yaml"}
    skipped = {".git", *table("scan")["skipped"]} - {".tox", ".nox"}
    projects = [up for up in roots.workspace.parents if up.is_relative_to(roots.top)]
    installs: list[Path] = []
    holds_hidden = any(within(each, [roots.workspace]) for each in (roots.home, roots.private))
    pending = [(str(roots.workspace), 0)]
    for folder, depth in islice(pending, MAX_FOLDERS):
        if holds_hidden and roots.is_covered(Path(folder)):
            continue
        listed = not depth or folder.rpartition("/")[2] not in skipped
        entries = _entries(folder) if listed else None
        # Most folders hold no marker, and their listing says so.
        unmarked = entries is not None and depth and entries.keys().isdisjoint(_INSTALL_MARKERS)
        if not unmarked and _is_install(folder):
            installs.append(Path(folder))
        elif entries:
            if not project_files.isdisjoint(entries):
                projects.append(Path(folder))
            if depth < _DEPTH:
                below = (e.path for e in entries.values() if e.is_dir(follow_symlinks=False))
                pending += [(path, depth + 1) for path in sorted(below)]
    return projects, installs


def _entries(folder: str) -> dict[str, os.DirEntry[str]] | None:
    with suppress(OSError), os.scandir(folder) as found:
        return {entry.name: entry for entry in found}
    return None


def stamp(install: Path) -> str:
    """Changes when a package manager changes the folder."""
    paths = [install, *(path for each in _CHANGE_WITH_AN_INSTALL for path in install.glob(each))]
    facts = [(status.st_ino, status.st_ctime_ns) for status in map(os.lstat, sorted(paths))]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def has_room(folder: Path, size: int) -> bool:
    return shutil.disk_usage(folder).free > size + _SPARE_BYTES


def _is_install(folder: str) -> bool:
    markers = _INSTALL_MARKERS + (_BUN_MARKERS if folder.endswith("/node_modules") else ())
    return any(os.access(f"{folder}/{marker}", os.F_OK) for marker in markers)


def _separate(workspace: Path, folder: Path) -> int:
    """Works by descriptor, as another conversation's command may swap a folder for a link."""
    with ExitStack() as stack:
        stack.callback(os.close, top := os.open(workspace, os.O_RDONLY))
        for name in folder.relative_to(workspace).parts:
            stack.callback(os.close, top := os.open(name, _NO_FOLLOW | os.O_DIRECTORY, dir_fd=top))
        size = sum(status.st_size for _, _, status in _linked_files(top))
        if size > MAX_SEPARATED_BYTES:
            raise OSError(f"more than {MAX_SEPARATED_BYTES >> 30} GiB")
        if size and not has_room(folder, size):
            raise OSError("the disk is too full")
        for directory, name, status in _linked_files(top):
            _replace_by_copy(directory, name, status)
    return size


def _linked_files(top: int) -> Iterator[tuple[int, str, os.stat_result]]:
    for _, _, names, directory in os.fwalk(dir_fd=top):
        for name in names:
            with suppress(FileNotFoundError):
                status = os.lstat(name, dir_fd=directory)
                if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                    yield directory, name, status


def _replace_by_copy(directory: int, name: str, status: os.stat_result) -> None:
    temporary = f".fuse-{os.urandom(6).hex()}.tmp"
    with ExitStack() as stack:
        stack.callback(os.close, source := os.open(name, _NO_FOLLOW, dir_fd=directory))
        if not os.path.samestat(os.fstat(source), status):
            raise OSError(f"{name} changed meanwhile")
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        stack.callback(os.close, copy := os.open(temporary, flags, 0o600, dir_fd=directory))
        try:
            # It shares the blocks where the file system can.
            while os.copy_file_range(source, copy, 1 << 30):
                pass
            os.fchmod(copy, status.st_mode & 0o777)
            os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
            os.replace(temporary, name, src_dir_fd=directory, dst_dir_fd=directory)
        except OSError:
            os.unlink(temporary, dir_fd=directory)
            raise
