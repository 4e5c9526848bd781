"""Turns a spec's mounts into paths to allow. Every file stays where the host has it."""

import glob
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from fuse_sandbox.diagnosis import unavailable
from fuse_sandbox.interpreter import interpreter_mounts, package_folders
from fuse_sandbox.plan import is_system, within
from fuse_sandbox.spec import Mount, Spec
from fuse_sandbox.tables import table


def allowed(spec: Spec) -> tuple[list[str], list[str]]:
    """What may be read, and what may be written. Refuses a spec that would get less protection."""
    mounts = {mount.target: mount for mount in spec.mounts}.values()
    read = [_real(mount) for mount in mounts if mount.kind == "read"]
    written = [_real(mount) for mount in mounts if mount.writable]
    for mount in mounts:
        path = _real(mount)
        if mount.kind in ("empty", "blank"):
            hidden = Path(os.path.realpath(mount.target))
            if within(hidden, (*read, *written)) or is_system(hidden):
                raise _beneath(f"hide {mount.target}")
        elif mount.kind == "read" and within(path, written):
            raise _beneath(f"keep {path} read-only")
    python = [mount.source for mount in interpreter_mounts()]
    return [*_system(), *map(str, (*python, *read))], list(map(str, written))


def listable(readable: list[str]) -> list[str]:
    """The folders above those of fuse's packages that may be read: Python lists them to import."""
    return [str(f.parent) for f in map(Path.resolve, package_folders()) if str(f) in readable]


def furnish(spec: Spec, private: Path) -> None:
    """Makes the sandbox's temporary folder and its HOME, with links to what it gets there."""
    (private / "tmp").mkdir()
    (private / "home").mkdir()
    moved = {mount.target: mount.source for mount in _moved(spec)}
    placed: list[Path] = []
    last = {mount.target: mount for mount in spec.mounts}
    for target, mount in sorted(last.items()):
        # Never below a link, which leads to the host's files.
        if spec.home not in target.parents or within(target, placed):
            continue
        if spec.home and mount.kind in ("read", "write", "link"):
            link = private / "home" / target.relative_to(spec.home)
            with suppress(OSError):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(moved.get(mount.source, mount.source))
            placed.append(target)


def variables(spec: Spec, given: Mapping[str, str], private: Path) -> dict[str, str]:
    """Where a variable names a place that only a mount could make, it gets the real one."""
    found = {"GIT_CONFIG_SYSTEM": os.devnull, **given}
    if moved := {str(mount.target): str(mount.source) for mount in _moved(spec)}:
        names = "|".join(map(re.escape, sorted(moved, key=len, reverse=True)))
        pattern = re.compile(rf"(?<![\w./-])({names})(?![\w.-])")
        found = {name: pattern.sub(lambda m: moved[m[1]], text) for name, text in found.items()}
    if "JAVA_TOOL_OPTIONS" in found:
        found["JAVA_TOOL_OPTIONS"] += f" -Djava.io.tmpdir={private}/tmp -Duser.home={private}/home"
    return found | {"HOME": f"{private}/home", "TMPDIR": f"{private}/tmp"}


def _moved(spec: Spec) -> list[Mount]:
    return [m for m in spec.mounts if m.kind in ("read", "write") and m.source != m.target]


def _real(mount: Mount) -> Path:
    return Path(os.path.realpath(mount.source))


def _beneath(wish: str) -> Exception:
    return unavailable(
        f"level landlock cannot {wish}, which lies in a folder that it must allow",
        "Share narrower folders, or use `sandbox.level: full`.",
    )


@cache
def _system() -> list[str]:
    etc = (path for pattern in table("system")["etc"] for path in glob.glob(f"/etc/{pattern}"))
    return [*table("system")["directories"], *etc, *table("landlock")["readable"]]
