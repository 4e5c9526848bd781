"""Finds where a path really leads."""

import errno
import os

from fuse_policy.findings import InspectionError, LimitExceeded, WorkBudget, quote
from fuse_policy.sensitive import inside
from fuse_policy.types import Place

_MAX_LINKS = 40
_MAX_PATH = 4_096


class LinkLoop(LimitExceeded):
    """A path that leads to no file at all."""


class PathResolver:
    """Serves one call, and caches the links that it follows."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.budget = WorkBudget()
        self._links: dict[str, str | None] = {}

    def absolute(self, path: str) -> str:
        if path == "~" or path.startswith("~/"):
            return self.place.home + path[1:]
        return os.path.join(self.place.workspace, path)

    def resolve(self, path: str, follow_last: bool = True) -> str:
        """Like realpath, but bounded. Links in /proc and /dev are per process, so not followed."""
        if len(path) > _MAX_PATH:
            raise LimitExceeded(f"A path is longer than {_MAX_PATH:,} characters.")
        real, links = "", 0
        parts = path.split("/")[::-1]
        self.budget.spend(2 + len(parts) // 8)
        while parts:
            part = parts.pop()
            if part in ("", "."):
                continue
            if part == ".." and not real.startswith(("/proc/", "/dev/")):
                real = real.rpartition("/")[0]
                continue
            target = self._link(f"{real}/{part}") if parts or follow_last else None
            if target is None:
                real = f"{real}/{part}"
                continue
            links += 1
            if links > _MAX_LINKS:
                name = quote(self.shown(path))
                if _loops(path):
                    raise LinkLoop(f"{name} is a symbolic link that leads back to itself.")
                raise LimitExceeded(f"{name} goes through too many symbolic links.")
            self.budget.spend(1 + target.count("/") // 8)
            real = "" if target.startswith("/") else real
            parts += target.split("/")[::-1]
        if real.startswith(("/proc/", "/dev/")) and "/../" in real + "/":
            raise LimitExceeded("A path climbs out of /proc or /dev, where the gate cannot follow.")
        return real or "/"

    def resolve_for_reading(self, path: str) -> str:
        """Nothing can be read through a link that loops, so it stands for itself."""
        try:
            return self.resolve(path)
        except LinkLoop:
            return os.path.normpath(path)

    def shown(self, path: str) -> str:
        if inside(path, self.place.workspace):
            return os.path.relpath(path, self.place.workspace)
        return path

    def _link(self, path: str) -> str | None:
        if path not in self._links:
            self.budget.spend()
            try:
                blind = path.startswith(("/proc/", "/dev/"))
                self._links[path] = None if blind else os.readlink(path)
            except OSError:
                self._links[path] = None
            except UnicodeError:
                raise InspectionError("A path needs a UTF-8 locale; set LANG=C.UTF-8.") from None
        return self._links[path]


def _loops(path: str) -> bool:
    """Not merely a long chain, which a program that follows links by itself would get through."""
    try:
        os.path.realpath(path, strict=True)
    except (OSError, RecursionError) as error:
        return isinstance(error, OSError) and error.errno == errno.ELOOP
    return False
