"""Bounds a sandbox's memory and tasks, where cgroup v2 is delegated to the user."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

from fuse_sandbox.spec import MAX_PROCESSES

_ROOT = Path("/sys/fs/cgroup")
_PREFIX = "fuse-sandbox-"


def delegated(root: Path = _ROOT, membership: Path = Path("/proc/self/cgroup")) -> Path | None:
    """Returns the cgroup under which sandboxes can be limited: the parent of the daemon's."""
    with suppress(OSError):
        own = root / membership.read_text().partition("0::/")[2].strip()
        parent = own.parent if own != root else root
        controllers = (parent / "cgroup.subtree_control").read_text().split()
        # Moving to a sibling would escape a limit that someone set on the daemon's own group.
        limited = own != root and (own / "memory.max").read_text().strip() != "max"
        if "memory" in controllers and not limited and os.access(parent / "cgroup.procs", os.W_OK):
            return parent
    return None


def confine(parent: Path, pid: int) -> Path:
    for stale in parent.glob(f"{_PREFIX}*"):
        if not Path("/proc", stale.name.removeprefix(_PREFIX)).exists():
            with suppress(OSError):
                stale.rmdir()
    group = parent / f"{_PREFIX}{pid}"
    group.mkdir(exist_ok=True)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    (group / "memory.max").write_text(str(memory * 3 // 4))
    for name, limit in (("memory.swap.max", memory // 4), ("pids.max", MAX_PROCESSES)):
        with suppress(OSError):
            (group / name).write_text(str(limit))
    (group / "cgroup.procs").write_text(str(pid))
    return group


@asynccontextmanager
async def bounding(pid: int) -> AsyncIterator[None]:
    group = None
    if pid and (parent := delegated()):
        with suppress(OSError):
            group = await anyio.to_thread.run_sync(confine, parent, pid)
    try:
        yield
    finally:
        if group:
            with suppress(OSError):
                group.rmdir()
