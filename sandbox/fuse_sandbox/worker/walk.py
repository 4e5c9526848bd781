"""Goes through a tree for a search, and keeps account of what it leaves out."""

import errno
import os

from fuse_sandbox.worker.globs import Glob
from fuse_sandbox.worker.ignored import GitListing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    # A folder's path from the top, git's listing for it (none: take all), and its path in that.
    Folder = tuple[str, GitListing | None, str]
    Found = tuple[str, os.DirEntry[str]]

_VERSION_CONTROL = (".git", ".hg", ".svn")
_GENERATED = ("node_modules", "__pycache__")
# Virtualenvs and caches mark themselves.
_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG")


def entries(path: str) -> "list[os.DirEntry[str]]":
    with os.scandir(path) as found:
        return sorted(found, key=lambda entry: entry.name)


class Walk:
    """Gives each entry that the glob matches, with its path from `top`.

    The project's own files come first, then those behind links, then any that are ignored.
    What the glob names is always given.
    """

    def __init__(self, top: str, glob: Glob, *, ignored: bool, generated: bool) -> None:
        self._top, self._glob = top, glob
        self._wants_ignored, self._wants_generated = ignored, generated
        self._workspace = os.path.join(os.getcwd(), "")
        self._listings: list[GitListing] = []
        self._followed: set[str] = set()
        self._pending: list[Folder] = []
        self._linked: list[Folder] = []
        self._last: list[Folder] = []
        self._last_entries: list[Found] = []
        # What is left out by design.
        self.skipped: list[str] = []
        # What is left out by mishap, by the sentence that says why.
        self.missed: dict[str, list[str]] = {}

    def __iter__(self) -> "Iterator[Found]":
        self._pending.append(("", self._listing(self._top), ""))
        for queue in (self._pending, self._linked, self._last):
            while self._pending or queue:
                yield from self._visit(*(self._pending.pop() if self._pending else queue.pop(0)))
        yield from self._last_entries
        for listing in self._listings:
            if listing.failure:
                self.miss("Git could not tell what it ignores", listing.failure)

    def miss(self, why: str, path: str) -> None:
        self.missed.setdefault(why, []).append(path)

    def may_follow(self, link: "os.DirEntry[str]") -> bool:
        try:
            link.stat()
        except OSError as error:
            where = "loop" if error.errno == errno.ELOOP else "lead to nothing in the sandbox"
        else:
            if os.path.join(os.path.realpath(link), "").startswith(self._workspace):
                return True
            where = "leave the workspace"
        self.miss(f"Links that {where} were not followed", shown(link.path))
        return False

    def _listing(self, directory: str) -> GitListing:
        self._listings.append(GitListing(directory))
        return self._listings[-1]

    def _visit(self, up: str, git: GitListing | None, inside: str) -> "Iterator[Found]":
        directory = os.path.join(self._top, up)
        try:
            found = entries(directory)
        except OSError:
            if not up:
                raise
            self.miss("Could not be read", shown(directory))
            return
        if git and inside and any(entry.name in (".git", ".gitignore") for entry in found):
            git, inside = self._for_subfolder(directory, git, inside)
        below: list[Folder] = []
        for entry in found:
            path, in_git = up + entry.name, inside + entry.name
            matches = self._glob.matches(path)
            enters = (entry.is_symlink() or entry.is_dir()) and self._glob.leads_into(path)
            if not (matches or enters):
                continue
            named = self._glob.names(entry.name)
            ignored = bool(git and git.ignores(in_git))
            is_folder = os.path.isdir(entry)
            if ignored and not (named or self._wants_ignored):
                if enters if is_folder else matches:
                    self.skipped.append(shown(entry.path) + "/" * is_folder)
                continue
            if matches and ignored and not named:
                self._last_entries.append((path, entry))
            elif matches:
                yield path, entry
            if not enters or (entry.name in _VERSION_CONTROL and not named):
                continue
            if not is_folder:
                if not matches and not os.path.exists(entry):
                    self.may_follow(entry)  # It may be meant to lead to a folder.
                continue
            generated = git and _is_generated(entry) and not git.tracks_below(in_git)
            if generated and not (named or self._wants_generated):
                self.skipped.append(f"{shown(entry.path)}/")
            elif entry.is_symlink():
                self._follow(entry, path, None if ignored or generated else git)
            elif ignored or generated or entry.name in _VERSION_CONTROL:
                (below if named else self._last).append((f"{path}/", None, ""))
            else:
                below.append((f"{path}/", git, f"{in_git}/"))
        self._pending += reversed(below)

    def _for_subfolder(
        self, directory: str, git: GitListing, inside: str
    ) -> tuple[GitListing, str]:
        """A nested repository has its own rules, as has a project in a folder of projects."""
        if git.has_rules and not os.path.lexists(os.path.join(directory, ".git")):
            return git, inside
        return self._listing(directory), ""

    def _follow(self, link: "os.DirEntry[str]", path: str, git: GitListing | None) -> None:
        folder = os.path.realpath(os.path.dirname(link.path))
        # Once each, however many ways lead to it, so that the walk ends.
        if (place := os.path.join(folder, link.name)) in self._followed:
            return
        self._followed.add(place)
        if f"{folder}/".startswith(os.path.join(os.path.realpath(link), "")):
            self.miss("Links that lead back up were not followed", shown(link.path))
        elif self.may_follow(link):
            self._linked.append((f"{path}/", git and self._listing(link.path), ""))


def shown(path: str) -> str:
    return path.removeprefix("./")


def _is_generated(folder: "os.DirEntry[str]") -> bool:
    markers = (os.path.join(folder.path, marker) for marker in _MARKERS)
    return folder.name in _GENERATED or any(map(os.path.lexists, markers))
