"""A repository's skills and commands. They are hostile, so they are read through the sandbox."""

import os
from pathlib import Path

from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.front_matter import MAX_BYTES
from fuse_daemon.engine.repository_files import RepositoryFiles
from fuse_daemon.features.skills.catalog import SkillCatalog
from fuse_daemon.features.skills.installed import COMMANDS, skill_file_among
from fuse_daemon.features.skills.skill import FILE_NAME, parse_command, parse_skill

SKILL_FOLDERS = (".agents/skills", ".claude/skills")
MAX_SKILLS = 200
MAX_COMMANDS = 200


async def add_repository_skills(catalog: SkillCatalog, files: RepositoryFiles) -> None:
    for project in files.projects():
        for name in SKILL_FOLDERS:
            await _add_skills(catalog, files, project / name)
        await _add_commands(catalog, files, project / COMMANDS)


async def _add_skills(catalog: SkillCatalog, files: RepositoryFiles, root: Path) -> None:
    try:
        names = [name for name in files.names(root) if name[0] != "."]
    except FuseError as error:
        catalog.warn(f"Cannot read the skills in {root}: {error}")
        return
    if len(names) > MAX_SKILLS:
        catalog.warn(f"Only the first {MAX_SKILLS} skills in {root} are read.")
    for directory in (root / name for name in names[:MAX_SKILLS]):
        try:
            if os.path.isfile(files.resolve(directory)):
                if directory.suffix == ".md" and directory.stem.lower() != "readme":
                    catalog.pass_over(directory, f"a skill is a folder with a {FILE_NAME}.")
            elif name := skill_file_among(listed := files.names(directory)):
                content = await files.read(directory / name, MAX_BYTES + 1)
                catalog.add(parse_skill(content, directory, has_files=len(listed) > 1))
            else:
                catalog.pass_over(directory, f"it holds no {FILE_NAME}.")
        except FuseError as error:
            catalog.skip(directory / FILE_NAME, error)


async def _add_commands(catalog: SkillCatalog, files: RepositoryFiles, root: Path) -> None:
    paths = files.markdown_under(root)
    if len(paths) > MAX_COMMANDS:
        catalog.warn(f"Only the first {MAX_COMMANDS} commands in {root} are read.")
    for path in paths[:MAX_COMMANDS]:
        try:
            catalog.add(parse_command(await files.read(path, MAX_BYTES + 1), path, root), "project")
        except FuseError as error:
            catalog.skip(path, error, "command")
