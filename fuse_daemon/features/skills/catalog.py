"""The skills of one loop. The first of a name wins, and so does the first of a slash command."""

from collections.abc import Iterable
from pathlib import Path

from fuse_daemon.features.skills.skill import FILE_NAME, Skill
from fuse_proto.text import one_line

MAX_WARNINGS = 20
SHELL_COMMANDS = frozenset(
    {
        *("/agents", "/approvals", "/audit", "/clear", "/compact", "/detach", "/diff", "/exit"),
        *("/help", "/jobs", "/mcp", "/mode", "/model", "/queue", "/quit", "/resume", "/undo"),
        *("/review", "/rewind", "/trust", "/verbose"),
    }
)


class SkillCatalog:
    def __init__(self) -> None:
        self.by_name: dict[str, Skill] = {}
        self.by_command: dict[str, Skill] = {}
        self.warnings: list[str] = []

    def add(self, skill: Skill) -> None:
        if self.by_name.setdefault(skill.name.lower(), skill) is not skill:
            return
        if skill.warning:
            self.warn(f"{skill.directory / FILE_NAME}: {skill.warning}")
        if skill.command in SHELL_COMMANDS or skill.command in self.by_command:
            self.warn(
                f"{skill.directory / FILE_NAME}: the command {skill.command} is taken. "
                "Give the skill another `slash_command`."
            )
        else:
            self.by_command[skill.command] = skill

    def skip(self, directory: Path, reason: object) -> None:
        self.warn(f"Skipped the skill {directory / FILE_NAME}: {reason}")

    def warn(self, text: str) -> None:
        if len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(one_line(text))
        elif len(self.warnings) == MAX_WARNINGS:
            self.warnings.append("More skills have faults. Fix those above to see them.")

    def for_model(self) -> list[Skill]:
        return [skill for skill in self.by_name.values() if not skill.user_only]

    def menu(self) -> list[dict[str, str]]:
        return [
            {"command": command, "description": one_line(skill.description)}
            for command, skill in sorted(self.by_command.items())
        ]

    def read_roots(self, writable: Iterable[Path], private: Iterable[Path]) -> tuple[Path, ...]:
        """The directories to mount, so that commands can read what the skills bundle.

        One that commands can write is visible already, and could be swapped for a link before it
        is mounted. One that contains a private directory would expose it.
        """
        writable, private = [p.resolve() for p in writable], [p.resolve() for p in private]
        return tuple(
            skill.directory
            for skill in self.by_name.values()
            if skill.has_files
            and not any(skill.directory.is_relative_to(root) for root in writable)
            and not any(root.is_relative_to(skill.directory) for root in private)
        )
