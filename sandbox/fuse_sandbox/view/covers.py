"""The mounts that protect single paths, and their upkeep in a running sandbox."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import anyio

from fuse_sandbox import plan
from fuse_sandbox.child import Script
from fuse_sandbox.process import open_process
from fuse_sandbox.spec import Mount, SandboxError, Spec
from fuse_sandbox.view.roots import Roots, real
from fuse_sandbox.view.sockets import host_sockets, is_live
from fuse_sandbox.view.survey import Kind, Survey

MAX_COVERS = 1000


def covers(
    roots: Roots, survey: Survey, hidden: Iterable[Path], base: plan.Layers, worker_pid: int
) -> list[Mount]:
    """`base` is the sandbox's layers without these covers. Blocking."""
    secret = {*map(real, hidden), *map(real, survey.found(Kind.PERSONAL))}
    secret = {
        path for path in secret if plan.within(path, roots.shared()) or roots.home in path.parents
    }
    sockets = host_sockets(survey.found(Kind.SOCKET), worker_pid)
    mounted = {mount.target for mount in base}
    view = plan.Layers(base)
    chosen: list[Mount] = []

    def choose(mount: Mount) -> None:
        if len(chosen) == MAX_COVERS:
            raise SandboxError(
                f"More than {MAX_COVERS} files need hiding, such as {mount.target}. "
                "Narrow `sandbox.hide`, or name their directory there instead."
            )
        chosen.append(mount)
        view.add(mount)

    for path in sorted({*secret, *sockets, roots.private} - mounted):
        # Only what would show: not what lies under another cover, unless a mount brings it back.
        if not view.shows(path):
            continue
        if os.path.isdir(path):
            choose(Mount.empty(path))
        elif is_live(path) if path in sockets else is_present(path):
            choose(Mount.blank(path))
    for path in {*map(real, survey.found(Kind.CONFIG))}:
        if plan.within(path, roots.writable) and path.is_file() and view.shows(path):
            choose(Mount.read(path))
    return chosen


def missing(worker_pid: int, wanted: Iterable[Mount]) -> list[Mount]:
    """Returns the covers that are gone. One falls off when an editor replaces its file."""
    try:
        rows = Path(f"/proc/{worker_pid}/mountinfo").read_bytes().splitlines()
    except OSError:
        return list(wanted)
    escape = re.compile(rb"\\([0-7]{3})")
    points = {escape.sub(lambda m: bytes([int(m[1], 8)]), row.split(b" ")[4]) for row in rows}
    return [mount for mount in wanted if os.fsencode(mount.target) not in points]


async def amend(worker_pid: int, mounts: Sequence[Mount], roots: Roots) -> bool:
    """Adds covers from outside, so that background jobs live on. It skips a path that is gone."""
    words = [str(worker_pid), plan.PINS]
    pinned: set[Path] = set()
    for mount in mounts:
        words += [mount.kind, str(mount.target)]
        pinned.update(up for root in roots.writable for up in plan.between(root, mount.target))
    for directory in sorted(pinned):
        words += ["pin", str(directory)]
    with anyio.move_on_after(30):
        async with open_process(Spec(enabled=False), Script(("amend",), tuple(words))) as helper:
            return await helper.wait() == 0
    return False


def is_present(path: Path) -> bool:
    try:
        path.lstat()
    except PermissionError:
        raise SandboxError(
            f"{path} must be hidden, but its directory cannot be opened. Fix that with chmod."
        ) from None
    except OSError:
        return False
    return not path.is_symlink()
