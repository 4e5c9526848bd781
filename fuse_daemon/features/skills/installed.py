"""Finds the user's own skills and commands, and the embedded skills, which are read on the host."""

import os
import re
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from fuse_daemon.core.config.document import read_file
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.front_matter import MAX_BYTES, BrokenFile
from fuse_daemon.engine.repository_files import markdown_under
from fuse_daemon.features.skills.catalog import EMBEDDED, SkillCatalog
from fuse_daemon.features.skills.skill import FILE_NAME, Skill, parse_command, parse_skill

MAX_PER_DIRECTORY = 500
_MISNAMED = re.compile(r"skills?\.(md|markdown|txt)(\.txt|\.md)?", re.IGNORECASE)
COMMANDS = ".claude/commands"
_OTHER_AGENTS = (".claude/skills", ".grok/skills", ".agents/skills", ".codex/skills")


def installed_skills(
    config: Config, user_home: Path, fuse_home: Path, *, remote: bool = False
) -> SkillCatalog:
    catalog, roots = SkillCatalog(), []
    if not remote:
        roots += [fuse_home / "skills", *map(Path, config.skill_paths)]
        roots += [user_home / name for name in _OTHER_AGENTS]
    for root in dict.fromkeys(roots):
        try:
            _add_directory(catalog, root)
        except OSError as error:
            if str(root) in config.skill_paths or not isinstance(error, FileNotFoundError):
                catalog.warn(f"Cannot read the skills in {root}: {error.strerror}.")
    for directory in sorted(EMBEDDED.iterdir()):
        if skill := _skill_in(str(directory)):
            body = skill.body.replace("{max_queries}", str(config.research.max_queries))
            catalog.add(replace(skill, body=body))
    for name in () if remote else (COMMANDS, ".codex/prompts"):
        _add_commands(catalog, user_home / name)
    return catalog


def _add_commands(catalog: SkillCatalog, root: Path) -> None:
    paths = markdown_under(root)
    if len(paths) > MAX_PER_DIRECTORY:
        catalog.warn(f"Only the first {MAX_PER_DIRECTORY} commands in {root} are read.")
    for path in paths[:MAX_PER_DIRECTORY]:
        try:
            catalog.add(
                parse_command(read_file(path, MAX_BYTES, follow_link=True) or b"", path, root)
            )
        except FuseError as error:
            catalog.skip(path, error, "command")


def _add_directory(catalog: SkillCatalog, root: Path) -> None:
    with os.scandir(root) as listing:
        entries = sorted((e for e in listing if not e.name.startswith(".")), key=lambda e: e.name)
    if len(entries) > MAX_PER_DIRECTORY:
        catalog.warn(f"Only the first {MAX_PER_DIRECTORY} skills in {root} are read.")
    real_root = os.path.realpath(root)
    for entry in entries[:MAX_PER_DIRECTORY]:
        # The directory that is read must be the one that is later mounted, so links end here.
        directory = os.path.join(real_root, entry.name)
        try:
            if entry.is_symlink():
                directory = os.path.realpath(directory, strict=True)
            if entry.is_dir() and (skill := _skill_in(directory)):
                catalog.add(skill)
            elif entry.name == FILE_NAME:
                catalog.skip(
                    root / FILE_NAME, "move it into a directory of its own, named after the skill."
                )
            elif entry.name.endswith(".md") and _is_skill(Path(directory)):
                proper = root / Path(entry.name).stem / FILE_NAME
                catalog.warn(f"{root / entry.name} is not read. Move it to {proper}.")
        except FuseError as error:
            catalog.skip(root / entry.name / FILE_NAME, error)
        except OSError as error:
            catalog.skip(root / entry.name / FILE_NAME, f"{error.strerror}.")


def _skill_in(directory: str) -> Skill | None:
    names = os.listdir(directory)
    if not (name := skill_file_among(names)):
        return None
    status = os.stat(os.path.join(directory, name))
    return _read(
        directory, name, len(names) > 1, (status.st_ino, status.st_ctime_ns, status.st_size)
    )


def _is_skill(file: Path) -> bool:
    """Whether the file parses as a skill. A README may lie beside the skills."""
    try:
        parse_skill(read_file(file, MAX_BYTES, follow_link=True) or b"", file, has_files=False)
    except FuseError:
        return False
    return True


def skill_file_among(names: list[str]) -> str:
    found = min((name for name in names if name.lower() == FILE_NAME.lower()), default="")
    if not found and (near := next(filter(_MISNAMED.fullmatch, names), None)):
        raise BrokenFile(f"rename {near} to {FILE_NAME}.")
    return found


@lru_cache(maxsize=1024)
def _read(directory: str, name: str, has_files: bool, version: tuple[int, ...]) -> Skill:
    content = read_file(Path(directory, name), MAX_BYTES, follow_link=True)
    if content is None:
        raise BrokenFile("it has just been removed.")
    return parse_skill(content, Path(directory), has_files=has_files)
