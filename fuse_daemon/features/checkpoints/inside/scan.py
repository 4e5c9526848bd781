"""Finds the files that may have changed since the last snapshot."""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress

from fuse_daemon.features.checkpoints.inside.process import joined, split
from fuse_daemon.features.checkpoints.inside.repository import Repository
from fuse_daemon.features.checkpoints.inside.store import CheckpointStore

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fuse_daemon.features.checkpoints.inside.watch import TreeWatch

# An undo writes each file under this name first.
PARTIAL_FILE = ".fuse-restoring"


class Scanner:
    def __init__(
        self,
        store: CheckpointStore,
        repository: Repository | None,
        hidden: list[str],
        rebuildable: dict[str, list[str]],
    ) -> None:
        """`rebuildable` maps a folder's name to its markers; see rebuildable.toml."""
        self._store, self._repository = store, repository
        self.hidden, self._markers = hidden, rebuildable
        self._always = {name for name, markers in rebuildable.items() if not markers}
        self._not_hidden: set[str] = set()
        self._watch: TreeWatch | None = None
        self._must_list = self._must_compare = True
        # The paths that the watch has named, whether or not its word was enough.
        self.reported: set[str] = set()
        self.has_looked = self.has_compared = False

    def use_watch(self, watch: "TreeWatch | None", *, trusted: bool, stale: bool) -> "TreeWatch":
        """`trusted`: its word may stand in for comparing every file.

        `stale`: the index is not as this watch's last scan left it.
        """
        from fuse_daemon.features.checkpoints.inside.watch import TreeWatch

        self._watch = watch or TreeWatch(self._always)
        self._must_list, self._must_compare = stale, not trusted
        return self._watch

    def ask_watch(self, skipped: Collection[str]) -> set[str] | None:
        """The files that were written since the last look, or None if only a scan can tell."""
        # A second look follows a failure, which has dropped what the first one found.
        self._must_list |= self.has_looked
        self.has_looked = True
        if self._watch:
            self._must_list |= self._watch.take_changes(skipped, self.reported)
        return None if self._must_list or self._must_compare else self.reported

    def scan(self, skipped: Collection[str]) -> tuple[set[str], set[str], list[str]]:
        """The known files that differ, the unknown ones, and new folders that can be rebuilt."""
        self.has_compared = True
        if not self._must_list:
            return self._differing(), set(), []
        patterns = [*self.hidden, PARTIAL_FILE, *(f"{name}/" for name in self._always)]
        patterns += ["/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", folder) for folder in skipped]
        excludes = (f"--exclude={pattern}" for pattern in patterns)
        listing = self._store.start("ls-files", "-z", "--others", "--directory", *excludes)
        try:
            known = self._differing()
        finally:
            others = split(listing.output())
        unknown = {path for path in others if not path.endswith("/")}
        folders = [path for path in others if path.endswith("/")]
        # Git does not list a folder that has taken a known file's place.
        folders += [f"{p}/" for p in known if os.path.isdir(p) and not os.path.islink(p)]
        inner: set[str] = set()
        rebuildable: list[str] = []
        while folders:
            marked = self._walk(folders, skipped, inner)
            rebuildable += (ignored := self.ignored(marked))
            folders = [entry for folder in marked - ignored for entry in _list(folder, inner)]
        return known, unknown | self.not_hidden(inner), rebuildable

    def is_always_rebuildable(self, path: str) -> bool:
        return not self._always.isdisjoint(path.split("/")[:-1])

    def ignored(self, paths: Iterable[str]) -> set[str]:
        """By the .gitignore files of the workspace, and the repository's own list."""
        own = f"{self._repository.common_dir}/info/exclude" if self._repository else ""
        return self.check_ignore(self._store.workspace, paths, own if os.path.isfile(own) else "")

    def not_hidden(self, paths: set[str]) -> set[str]:
        unknown = paths - self._not_hidden
        self._not_hidden |= unknown - self.matching(self.hidden, unknown)
        return paths & self._not_hidden

    def matching(self, patterns: list[str], paths: Collection[str]) -> set[str]:
        """By these patterns alone, so that no .gitignore can overrule them."""
        if not paths:
            return set()
        empty = os.path.dirname(self._store.incoming("scratch/empty/none"))
        with open(rules := self._store.incoming("scratch/patterns"), "wb") as file:
            file.write(joined(patterns, "\n"))
        return self.check_ignore(empty, paths, rules)

    def check_ignore(self, tree: str, paths: Iterable[str], rules: str) -> set[str]:
        # With ./ in front, no name is taken for a pathspec's magic.
        # Sorted, git looks for each folder's .gitignore only once.
        if not (asked := joined([f"./{path}" for path in sorted(paths)])):
            return set()
        check = ("-C", tree, "-c", f"core.excludesFile={rules or os.devnull}", "check-ignore")
        variables = {"GIT_WORK_TREE": tree, "GIT_LITERAL_PATHSPECS": "0", "GIT_FLUSH": "0"}
        running = self._store.start(*check, "--no-index", "-z", "--stdin", stdin=asked, **variables)
        return {path[2:] for path in split(running.output(succeeds=(0, 1)))}

    def _differing(self) -> set[str]:
        return set(split(self._store.git("diff-files", "-z", "--name-only")))

    def _walk(self, folders: list[str], skipped: Collection[str], files: set[str]) -> set[str]:
        """Adds to `files`. Returns the folders that it passed over, as their markers are there."""
        marked = set()
        while folders:
            name = (folder := folders.pop()).split("/")[-2]
            if name in self._always or folder in skipped:
                continue
            if any(os.path.exists(folder + marker) for marker in self._markers.get(name, ())):
                marked.add(folder)
            else:
                folders += _list(folder, files)
        return marked


def _list(folder: str, files: set[str]) -> list[str]:
    """Adds the folder's files to `files`, and returns its subfolders."""
    folders = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.lower() in (".git", PARTIAL_FILE):
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append(f"{folder}{entry.name}/")
            else:
                files.add(folder + entry.name)
    return folders


def ancestors(path: str) -> list[str]:
    """The folders above a path, outermost first, each ending in a slash."""
    return [path[: slash.end()] for slash in re.finditer("/(?!$)", path)]
