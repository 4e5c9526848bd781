"""The slash commands that a loop would have, for a shell whose loop has not started."""

import os
from collections.abc import Mapping
from pathlib import Path

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.errors import FuseError
from fuse_daemon.features.skills.catalog import SkillCatalog
from fuse_daemon.features.skills.installed import installed_skills
from fuse_daemon.features.skills.repository import DIRECTORY, add_repository_skills
from fuse_daemon.features.workspace.standalone import open_workspace


async def find_skills(
    config: Config,
    environment: Mapping[str, str],
    workspace: Path,
    user_home: Path,
    fuse_home: Path,
) -> SkillCatalog:
    catalog = installed_skills(config, user_home, fuse_home)
    above = (path for path in (workspace, *workspace.parents) if path != user_home)
    if any(os.path.lexists(path / DIRECTORY) for path in above):
        try:
            async with open_workspace(config, environment, workspace, user_home, fuse_home) as box:
                await add_repository_skills(catalog, box)
        except FuseError as error:
            catalog.warn(f"Cannot read the repository's skills: {error}")
    return catalog
