"""Calls that run at once in different workspaces that overlap, such as a project and its subfolder.

Each workspace has a store of its own, which cannot see the calls of another.
"""

from pathlib import Path
from weakref import WeakSet

from msgspec import Struct

from fuse_daemon.core.events import Json

_IN_THIS_PROCESS: "WeakSet[Neighbourhood]" = WeakSet()


class Reach(Struct, frozen=True):
    """What a call can change: a file or folder, and the repository with this work tree."""

    path: Path
    repository: Path | None


class Neighbourhood:
    """Tells one request which of its paths the calls in other workspaces may have changed."""

    def __init__(self, workspace: Path, repository: Path | None) -> None:
        self._workspace, self._repository = workspace, repository
        self._running: list[Reach] = []
        self._seen: set[Reach] = set()
        _IN_THIS_PROCESS.add(self)

    def set_running(self, calls: list[Json]) -> None:
        self._running = [
            Reach(self._workspace / path, None if call["paths"] else self._repository)
            for call in calls
            for path in call["paths"] or [""]
        ]
        for other in self._others():
            other._seen.update(self._running)

    def take_contested(self) -> Json:
        """What the others' calls could have changed here since the last time."""
        running = {reach for other in self._others() for reach in other._running}
        seen, self._seen = self._seen | running, running
        here = self._workspace
        paths = {str(r.path.relative_to(here)) for r in seen if here in r.path.parents}
        paths |= {"." for reach in seen if reach.path in here.parents}
        git = any(reach.repository and reach.repository == self._repository for reach in seen)
        return {"paths": sorted(paths), "git": git}

    def _others(self) -> list["Neighbourhood"]:
        return [other for other in _IN_THIS_PROCESS if other._workspace != self._workspace]
