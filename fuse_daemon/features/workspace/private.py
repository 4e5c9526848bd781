"""Notices a write that seems to reach the host, but lands in the sandbox's private memory."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

_MAX_NAMES = 200


class PrivateWrites:
    def __init__(self, places: list[Path], worker_pid: int) -> None:
        """`places` are directories that the sandbox does not share with the host."""
        self._places = {f"/proc/{worker_pid}/root{place}": place for place in places}
        self._known = {view: (_stamp(view), _names(view)) for view in self._places}

    def forget_under(self, shared: Path) -> None:
        """That path is the host's from here on, and its mount point is no stray file."""
        for view, place in self._places.items():
            if place.is_relative_to(shared):
                self._known.pop(view, None)
        self.take()

    def take(self) -> list[Path]:
        """For each place, a file that is new since the last time."""
        found = []
        for view, (stamp, before) in self._known.items():
            if (now := _stamp(view)) != stamp:
                self._known[view] = (now, names := _names(view))
                found += [self._places[view] / name for name in sorted(names - before)[:1]]
        return found


def _stamp(directory: str) -> tuple[int, int]:
    try:
        status = os.stat(directory)
    except OSError:
        return 0, 0
    return status.st_size, status.st_mtime_ns


def _names(directory: str) -> set[str]:
    """Lists a directory without dot files, which programs keep in HOME for themselves."""
    with suppress(OSError), os.scandir(directory) as entries:
        return {entry.name for entry in islice(entries, _MAX_NAMES) if entry.name[0] != "."}
    return set()
