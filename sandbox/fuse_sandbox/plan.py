"""Turns a spec into bubblewrap's arguments."""

import glob
import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from fuse_sandbox.interpreter import interpreter_mounts
from fuse_sandbox.spec import Mount, Spec
from fuse_sandbox.tables import table

# Where a live sandbox keeps the mounts that pin directories.
PINS = "/run/fuse-pins"
_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-net", "--unshare-uts"),
    *("--unshare-cgroup-try", "--cap-drop", "ALL", "--new-session", "--die-with-parent"),
)
_MEMORY_SHARE = 4


class Layers:
    """Mounts by their targets, in the order in which they were added."""

    def __init__(self, mounts: Iterable[Mount] = ()) -> None:
        self._mounts = {mount.target.parts: mount for mount in mounts}

    def __iter__(self) -> Iterator[Mount]:
        return iter(self._mounts.values())

    def add(self, mount: Mount) -> None:
        self._mounts[mount.target.parts] = mount

    def holder(self, path: Path) -> Mount | None:
        """Returns the mount through which the sandbox sees this path."""
        parts = path.parts
        for depth in range(len(parts), 0, -1):
            if mount := self._mounts.get(parts[:depth]):
                return mount
        return None

    def is_shared(self, path: Path) -> bool:
        """Whether the sandbox sees the host's files there."""
        layer = self.holder(path)
        return layer.kind != "empty" if layer else is_system(path)

    def shows(self, path: Path) -> bool:
        """Whether the sandbox sees there what the host has at the same path."""
        layer = self.holder(path)
        return layer.kind != "empty" and layer.source == layer.target if layer else is_system(path)


def arguments(spec: Spec, *, sized: bool) -> list[str]:
    """`sized`: this bubblewrap can limit a tmpfs, which is else allowed half of the memory."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    tmpfs = ["--size", str(memory // _MEMORY_SHARE), "--tmpfs"] if sized else ["--tmpfs"]
    words = [*_ISOLATION, *_system(), "--proc", "/proc", "--dev", "/dev", "--dir", PINS]
    mounts = Layers()
    for mount in layers(spec):
        if not _is_shown_already(mount, mounts):
            mounts.add(mount)
    for mount in mounts:
        source, target = str(mount.source), str(mount.target)
        if mount.kind == "empty":
            words += [*tmpfs, target]
            continue
        if mount.kind == "link":
            words += ["--symlink", source, target]
            continue
        bind = ["--bind" if mount.writable else "--ro-bind", source, target]
        # A directory with a mount on it cannot be renamed, even if that mount is out of sight.
        # Binding again hides the pins, so that files still move freely in and out.
        if mount.writable and (pinned := _pins(mount, mounts)):
            words += bind
            for directory in pinned:
                words += ["--tmpfs", str(directory)]
        words += bind
    covers = {mount for mount in spec.mounts if mount.kind == "empty"}
    for mount in mounts:
        # A write into a cover would seem to succeed, and then be lost.
        if mount in covers and mounts.is_shared(mount.target.parent):
            words += ["--remount-ro", str(mount.target)]
    words += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", str(spec.directory)]
    return words


def layers(spec: Spec) -> Layers:
    """Shallow targets first, so that the most specific mount is the one seen."""
    private = [Path("/tmp"), Path("/var/tmp"), Path("/dev/shm")]
    if spec.home and spec.home != Path("/"):
        private.append(spec.home)
    wanted = (*map(Mount.empty, private), *spec.mounts, *interpreter_mounts())
    kept = Layers()
    # Nothing can be put below a link. One that the host lacks gives way to a plain directory.
    targets = {mount.target.parts for mount in wanted}
    parents = {parts[:depth] for parts in targets for depth in range(len(parts))}
    in_the_way = {
        link.target
        for link in wanted
        if link.kind == "link"
        and link.target.parts in parents
        and link.target.resolve() != link.source
    }
    for mount in sorted({m.target: m for m in wanted}.values(), key=lambda m: len(m.target.parts)):
        if mount.kind != "link" or not (kept.is_shared(mount.target) or mount.target in in_the_way):
            kept.add(mount)
    return kept


def between(top: Path, path: Path) -> Iterator[Path]:
    return (parent for parent in path.parents if top in parent.parents)


def is_system(path: Path) -> bool:
    return f"{path}/".startswith(_system_prefixes())


def within(path: Path, roots: Iterable[Path]) -> bool:
    # Several times faster than `is_relative_to`.
    return any(path.parts[: len(root.parts)] == root.parts for root in roots)


def _pins(root: Mount, mounts: Layers) -> list[Path]:
    """Returns the folders above a protected path, which must not be renamed. Deepest first."""
    inside = (mount for mount in mounts if mounts.holder(mount.target.parent) is root)
    return sorted({up for mount in inside for up in between(root.target, mount.target)})[::-1]


def _is_shown_already(mount: Mount, below: Layers) -> bool:
    if mount.kind != "read" or mount.source != mount.target:
        return False
    layer = below.holder(mount.target)
    return below.shows(mount.target) and not (layer and layer.writable)


@cache
def _system_prefixes() -> tuple[str, ...]:
    return tuple(f"{name}/" for name in table("system")["directories"])


@cache
def _system() -> tuple[str, ...]:
    words: list[str] = []
    for path in table("system")["directories"]:
        if os.path.islink(path):
            words += ["--symlink", os.readlink(path), path]
        elif os.path.isdir(path):
            words += ["--ro-bind", path, path]
    for pattern in table("system")["etc"]:
        for path in glob.glob(f"/etc/{pattern}"):
            words += ["--ro-bind-try", path, path]
    return tuple(words)
