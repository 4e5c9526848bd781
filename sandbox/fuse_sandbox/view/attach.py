"""Adds a root to a live sandbox, so that its background jobs go on. It needs Linux 5.12."""

from collections.abc import Collection
from pathlib import Path

import anyio

from fuse_sandbox import plan
from fuse_sandbox.child import Script
from fuse_sandbox.process import open_process
from fuse_sandbox.spec import Mount, Spec
from fuse_sandbox.view.covers import missing


async def attach(
    worker_pid: int,
    root: Mount,
    layers: plan.Layers,
    covers: plan.Layers,
    readable: Collection[Path],
) -> bool:
    """`layers` lacks the new root and the covers. `readable` lists the read-only roots so far."""
    top, pid = root.target, str(worker_pid)
    inner = [mount for mount in layers if mount.kind != "link" and top in mount.target.parents]
    unlocked = [Mount.read(path) for path in (*readable, top) if plan.within(path, [top])]
    unlocked = [mount for mount in unlocked if root.writable and mount in layers]
    unlocked = [mount for mount in unlocked if not missing(worker_pid, [mount])]
    steps = []
    if Mount.read(top) not in unlocked:
        steps.append(
            Script(("attach",), (pid, root.kind, str(top), *_below(top, inner, layers, covers)))
        )
    if root.writable:
        # Renaming a folder would carry the protected paths in it away.
        pinned = {up for each in (*inner, *covers) for up in plan.between(top, each.target)}
        words = [
            word
            for path in sorted(pinned)
            if _is_own(path, inner, readable)
            for word in ("pin", str(path))
        ]
        steps += [Script(("amend",), (pid, plan.PINS, *words))] if words else []
    steps += [Script(("attach",), (pid, "unlock", str(each.target))) for each in unlocked]
    with anyio.move_on_after(30):
        for step in steps:
            async with open_process(Spec(enabled=False), step) as helper:
                if await helper.wait():
                    return False
        return True
    return False


def _below(top: Path, inner: list[Mount], layers: plan.Layers, covers: plan.Layers) -> list[str]:
    targets = [mount.target for mount in inner]
    kept = [path for path in targets if not plan.within(path.parent, targets)]
    words = []
    for cover in covers:
        if top in cover.target.parents and not plan.within(cover.target, kept):
            words += [cover.kind, str(cover.target)]
    for path in kept:
        # A job keeps the mount that it works in, and later covers must reach that one: so it moves.
        # If the host's files lie under it, moving would bare them, so it is copied.
        words += ["copy" if layers.is_shared(path.parent) else "move", str(path)]
    return words


def _is_own(path: Path, inner: list[Mount], readable: Collection[Path]) -> bool:
    """Whether this folder becomes writable, and does not lie in a mount with pins of its own."""
    return not plan.within(path, [each.target for each in inner if each.target not in readable])
