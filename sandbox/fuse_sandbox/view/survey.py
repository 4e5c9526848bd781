"""Finds the paths in the shared directories that need protection, and follows their changes.

It reads names only, never content.
"""

import fnmatch
import os
import re
import stat
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from msgspec import Struct, field

from fuse_sandbox.tables import table
from fuse_sandbox.view.inotify import Inotify, Overflow
from fuse_sandbox.view.roots import Roots

LOCAL_CONFIG = ".fuse.local.yml"
MAX_DIRECTORIES = 20_000


class Kind(Enum):
    NAMED = auto()  # by `hide`
    PERSONAL = auto()
    CONFIG = auto()
    GIT = auto()
    SOCKET = auto()


class _Listing(Struct):
    found: list[tuple[Kind, Path]] = field(default_factory=list)
    below: set[str] = field(default_factory=set)


class Survey:
    def __init__(self, roots: Roots, hide: Iterable[str]) -> None:
        self.inotify = Inotify()
        self.complete = True
        self._roots = roots
        self._home, self._private = str(roots.home), str(roots.private)
        self._skipped = frozenset(table("scan")["skipped"])
        self._names, self._paths = _matchers(hide, roots)
        self._tops = [str(root) for root in roots.shared()]
        if roots.exposes(roots.home):
            self._tops.append(self._home)
        self._listings: dict[str, _Listing] = {}
        self._stale = set(self._tops)
        self._unwatched: set[str] = set()
        self._found: dict[Kind, list[Path]] = {}

    def widen(self, roots: Roots) -> None:
        """Takes in the roots that were added. The next refresh scans them."""
        added = [str(root) for root in roots.shared() if str(root) not in self._tops]
        self._roots = roots
        self._tops += added
        self._stale.update(added)

    def found(self, kind: Kind) -> list[Path]:
        return self._found.get(kind, [])

    def is_current(self) -> bool:
        """Whether nothing has changed. It never blocks: many waiting events count as a change."""
        backlog = self._take_events() and self._take_events()
        return not (backlog or self._stale or self._unwatched)

    def refresh(self) -> None:
        """Scans the directories that have changed. This blocks."""
        for _ in range(1000):
            if not self._take_events():
                break
        stale = self._stale | self._unwatched
        pending = deque(top for top in self._tops if top in stale)
        pending += sorted(stale.intersection(self._listings).difference(self._tops))
        self._stale, self._unwatched = set(), set()
        while pending:
            directory = pending.popleft()
            before = self._listings.get(directory)
            if (
                not before
                and len(self._listings) >= MAX_DIRECTORIES
                and directory not in self._tops
            ):
                self.complete = False
                continue
            now = self._listings[directory] = self._list(directory)
            for gone in before.below - now.below if before else ():
                self._forget(gone)
            pending += sorted(now.below.difference(self._listings))
        found: dict[Kind, list[Path]] = {}
        for listing in self._listings.values():
            for kind, path in listing.found:
                found.setdefault(kind, []).append(path)
        self._found = found

    def _take_events(self) -> bool:
        try:
            events = self.inotify.read()
        except Overflow:
            self._listings, self._stale = {}, set(self._tops)
            return True
        for directory, name, is_directory in events:
            path = os.path.join(directory, name)
            if is_directory:
                # A directory that was replaced needs a new watch, as do those below it.
                self._forget(path.rstrip("/"))
                self._stale |= {directory, os.path.dirname(directory)}
            elif name == ".gitignore" or self._kind(directory, name) or _is_socket(path):
                self._stale.add(directory)
        return bool(events)

    def _forget(self, directory: str) -> None:
        pending = [directory]
        while pending:
            directory = pending.pop()
            pending += self._listings.pop(directory, _Listing()).below
            if directory in self._tops:
                self._stale.add(directory)

    def _list(self, directory: str) -> _Listing:
        listing = _Listing()
        # The watch comes first, so that no change falls between the two.
        watched = self.inotify.add(directory)
        with suppress(OSError):
            if not os.access(directory, os.R_OK) and os.lstat(directory).st_uid == os.getuid():
                # A command can lock its own directory, and unlock it with no event.
                self._unwatched.add(directory)
                if os.path.lexists(dot_git := f"{directory}/.git"):
                    listing.found.append((Kind.GIT, Path(dot_git)))
        with suppress(OSError), os.scandir(directory) as entries:
            if not watched:
                self._unwatched.add(directory)
            for entry in entries:
                kind = self._kind(directory, entry.name)
                if kind is None and entry.is_file(follow_symlinks=False):
                    continue
                if kind is Kind.NAMED and os.path.exists(f"{entry.path}/pyvenv.cfg"):
                    continue  # `.env` is also a common name for a virtualenv.
                if entry.is_dir(follow_symlinks=False):
                    # A folder that `hide` names is searched too: it may not be git-ignored.
                    searched = kind in (None, Kind.NAMED) and entry.name not in self._skipped
                    if searched and entry.path != self._private:
                        listing.below.add(entry.path)
                elif not (kind or entry.is_file() or entry.is_symlink()) and _is_socket(entry.path):
                    kind = Kind.SOCKET
                if kind:
                    listing.found.append((kind, Path(entry.path)))
        return listing

    def _kind(self, directory: str, name: str) -> Kind | None:
        if name == ".git":
            return Kind.GIT
        if name == LOCAL_CONFIG:
            return Kind.CONFIG
        if directory == self._home and self._roots.is_personal(name):
            return Kind.PERSONAL
        if self._names.match(name) or (self._paths and self._paths.match(f"{directory}/{name}")):
            return Kind.NAMED
        return None


def _is_socket(path: str) -> bool:
    try:
        return stat.S_ISSOCK(os.lstat(path).st_mode)
    except OSError:
        return False


def _matchers(hide: Iterable[str], roots: Roots) -> tuple[re.Pattern[str], re.Pattern[str] | None]:
    """A glob with a slash matches a path from the workspace. One without matches any name."""
    names, paths = [], []
    for written in hide:
        glob = written.strip().removeprefix("./").rstrip("/")
        if "/" not in glob.removeprefix("**/"):
            names.append(fnmatch.translate(glob.removeprefix("**/")))
            continue
        bases = [roots.home] if glob[:2] == "~/" else [roots.workspace, roots.top]
        glob = glob.removeprefix("~/").replace("**/", "*")
        paths += [re.escape(f"{base}/") + fnmatch.translate(glob.lstrip("/")) for base in bases]
        paths.append(fnmatch.translate(glob))
    return re.compile("|".join(names) or "(?!)"), re.compile("|".join(paths)) if paths else None
