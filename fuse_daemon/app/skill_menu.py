"""What a loop would load from files, for a shell whose loop has not started and for the doctor."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from fuse_daemon.core.config.load import LoadedConfig, home_of
from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.repository import folders_down, repository_root
from fuse_daemon.engine.repository_files import RepositoryFiles
from fuse_daemon.features.skills.catalog import SkillCatalog
from fuse_daemon.features.skills.installed import COMMANDS, installed_skills
from fuse_daemon.features.skills.repository import SKILL_FOLDERS, add_repository_skills
from fuse_daemon.features.workspace.extension import Workspace
from fuse_daemon.features.workspace.standalone import open_workspace


@asynccontextmanager
async def open_here(
    loaded: LoadedConfig, environment: Mapping[str, str], workspace: Path
) -> AsyncIterator[Workspace]:
    places = workspace, Path(home_of(environment)), loaded.fuse_home
    async with open_workspace(loaded.config, environment, *places) as opened:
        yield opened


async def find_skills(
    loaded: LoadedConfig, environment: Mapping[str, str], workspace: Path
) -> SkillCatalog:
    user_home = Path(home_of(environment))
    catalog = installed_skills(loaded.config, user_home, loaded.fuse_home)
    folders = folders_down(repository_root(workspace, user_home), workspace)
    if any(os.path.lexists(f / name) for f in folders for name in (*SKILL_FOLDERS, COMMANDS)):
        try:
            async with open_here(loaded, environment, workspace) as opened:
                await add_repository_skills(catalog, RepositoryFiles(opened.context, opened))
        except FuseError as error:
            catalog.warn(f"Cannot read the repository's skills: {error}")
    return catalog
