"""What the sandbox sees of a repository."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from fuse_sandbox.git import config, worktrees
from fuse_sandbox.git.mirror import Mirror
from fuse_sandbox.spec import Mount

INSIDE = Path("/run/fuse-git/user")
# Background upkeep would outlive the call, and the mirror takes its index in one piece.
_FIXED = {"gc.auto": ["0"], "maintenance.auto": ["false"], "core.splitindex": ["false"]}


def real_objects(home: Path) -> Path:
    return INSIDE.parent / home.name / "objects"


def for_mirror(mirror: Mirror, workspace: Path, empty: Path) -> tuple[Mount, ...]:
    layout, objects = mirror.layout, real_objects(mirror.home)
    mounts = [Mount.read(layout.common_dir / "objects", objects)]
    if _is_plain(large_files := layout.common_dir / "lfs/objects"):
        mounts.append(Mount.read(large_files, objects.parent / "lfs/objects"))
    git_dir = layout.dot_git
    if layout.git_dir != layout.dot_git:
        git_dir = objects.parent / "git"
        (mirror.home / "pointer").write_text(f"gitdir: {git_dir}\n")
        mounts.append(Mount.read(mirror.home / "pointer", layout.dot_git))
        if layout.common_dir.is_relative_to(workspace) and ".git" not in layout.common_dir.parts:
            mounts.append(Mount.read(empty, layout.common_dir))
    mounts.append(Mount.write(mirror.home / "git", git_dir))
    mounts.append(Mount.read(mirror.home / "scratch" / worktrees.FOLDER, git_dir / "worktrees"))
    hooks = layout.common_dir / "hooks"
    if _is_plain(hooks):
        mounts.append(Mount.read(hooks, git_dir / "hooks"))
    elif hooks.is_symlink():
        (mirror.home / "git/hooks").rmdir()
        (mirror.home / "git/hooks").symlink_to(hooks.resolve())
    return (*mounts, *_global_hooks(mirror))


def _global_hooks(mirror: Mirror) -> list[Mount]:
    top = mirror.layout.dot_git.parent
    named = config.last(config.grouped(mirror.settings), "core.hookspath")
    hooks = top / config.expanded(named, mirror.sides.environment)
    own = [s.value for s in mirror.settings if s.key == "core.hookspath" and not s.local]
    shown = named in own and hooks.is_dir() and not hooks.is_relative_to(top)
    return [Mount.read(hooks)] if shown else []


def cover(dot_git: Path, workspace: Path, empty: Path) -> tuple[Mount, ...]:
    """For a `.git` that gets no mirror."""
    target = dot_git.resolve()
    if workspace not in target.parents or not target.exists():
        return ()
    return (Mount.read(empty if target.is_dir() else target, target),)


def write_user_config(
    folder: Path,
    settings: list[config.Setting],
    environment: Mapping[str, str],
    also_ignored: Sequence[str] = (),
    seen_at: Path = INSIDE,
) -> None:
    """Who the user is and how they like git to behave, without their credentials."""
    own = [setting for setting in settings if not setting.local]
    values = config.readable(own) | _FIXED
    default = f"{environment.get('XDG_CONFIG_HOME') or '~/.config'}/git/ignore"
    ignores = config.last(config.grouped(own), "core.excludesfile", default)
    with suppress(OSError):
        shutil.copyfile(config.expanded(ignores, environment), folder / "ignore")
    with (folder / "ignore").open("ab") as file:
        file.write(os.fsencode("".join(f"\n{pattern}" for pattern in also_ignored)))
    values["core.excludesfile"] = [str(seen_at / "ignore")]
    (folder / "config").write_bytes(config.render(values))


def _is_plain(folder: Path) -> bool:
    return folder.is_dir() and folder.resolve() == folder
