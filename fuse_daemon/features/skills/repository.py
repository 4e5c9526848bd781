"""A repository's `.agents/skills`. They are hostile, so they are read through the sandbox."""

import os
from pathlib import Path

from fuse_daemon.core.errors import FuseError
from fuse_daemon.engine.workspace_access import WorkspaceAccess
from fuse_daemon.features.skills.catalog import SkillCatalog
from fuse_daemon.features.skills.installed import skill_file_among
from fuse_daemon.features.skills.skill import MAX_BYTES, parse_skill

DIRECTORY = ".agents/skills"
MAX_SKILLS = 64


async def add_repository_skills(catalog: SkillCatalog, files: WorkspaceAccess) -> None:
    root = files.root / DIRECTORY
    if not os.path.lexists(root):
        return
    try:
        names = [name for name in await files.list_directory(str(root)) if name[0] != "."]
    except FuseError as error:
        catalog.warn(f"Cannot read the skills in {root}: {error}")
        return
    if len(names) > MAX_SKILLS:
        catalog.warn(f"Only the first {MAX_SKILLS} skills in {root} are read.")
    for name in names[:MAX_SKILLS]:
        directory = root / name
        # A link to a directory may be listed like a file.
        if name.endswith("/") or os.path.islink(directory):
            try:
                await _add(catalog, files, directory)
            except FuseError as error:
                catalog.skip(directory, error)


async def _add(catalog: SkillCatalog, files: WorkspaceAccess, directory: Path) -> None:
    names = await files.list_directory(str(directory))
    if name := skill_file_among(names):
        content = await files.read_file(str(directory / name), MAX_BYTES + 1)
        catalog.add(parse_skill(content, directory, has_files=len(names) > 1))
