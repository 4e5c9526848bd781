"""Puts `inside/git.sh` in the place of git, so that scripts and absolute paths reach it too."""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from fuse_sandbox.git.command import git, program
from fuse_sandbox.git.mounts import INSIDE
from fuse_sandbox.interpreter import PYTHON
from fuse_sandbox.plan import within
from fuse_sandbox.spec import Mount

_SOURCES = Path(__file__).with_name("inside")
_OUTSIDE = "Or run it with `unsandboxed: true`, which the user must approve."


def install(
    folder: Path,
    read_only: Mapping[Path, Sequence[Path]],
    writable: Sequence[Path],
    environment: Mapping[str, str],
) -> list[Mount]:
    """The sandbox sees `folder` as `INSIDE`. `writable` starts with the workspace.

    `read_only` has the top of each work tree, with the protected paths in it.
    """
    limits = {
        str(top): limit
        for top, paths in read_only.items()
        if (limit := _limit(top, paths, writable))
    }
    if limits:
        (folder / "partly-read-only.json").write_text(json.dumps(limits))
    for name in ("git.sh", "stand_in.py", "whole.py"):
        shutil.copyfile(_SOURCES / name, folder / name)
    (folder / "top").write_bytes(os.fsencode(f"{os.path.commonpath([*read_only])}\n"))
    (folder / "git.sh").chmod(0o755)
    (folder / "python").symlink_to(PYTHON)
    (folder / "real").mkdir()
    (folder / "real/git").touch()
    real = Path(program("git")).resolve()
    # Hooks and aliases find git in its own folder of programs.
    folders = [_exec_path()] if limits else []
    folders += filter(os.path.isabs, environment.get("PATH", "").split(":"))
    found = (Path(path).resolve() for name in folders if (path := shutil.which("git", path=name)))
    places = {real, *(p for p in found if p.name == "git" and not within(p, writable))}
    return [
        Mount.read(real, INSIDE / "real/git"),
        *(Mount.read(folder / "git.sh", place) for place in places),
    ]


def _limit(top: Path, protected: Sequence[Path], writable: Sequence[Path]) -> dict[str, str]:
    workspace = writable[0]
    if not within(top, writable):
        reason = (
            f"It would change files outside the workspace, {workspace}, and the sandbox can only "
            f"read those. Limit it to the workspace, or ask the user to start fuse in {top}."
        )
        return {"writable": str(workspace), "reason": f"{reason} {_OUTSIDE}"}
    if protected:
        names = ", ".join(str(path.relative_to(top)) for path in protected[:5])
        reason = f"It would change hooks or settings that only the user may change ({names})."
        return {"writable": str(top), "reason": f"{reason} Ask the user to run it. {_OUTSIDE}"}
    return {}


@cache
def _exec_path() -> str:
    return os.fsdecode(git("--exec-path")).strip()
