"""The skills of one loop. The first of a name wins, and so does the first of a slash command."""

from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from fuse_daemon.core.front_matter import source_of
from fuse_daemon.core.setup_items import SetupItem, faulty
from fuse_daemon.features.skills.skill import Skill
from fuse_proto.text import one_line

EMBEDDED = Path(__file__).parent / "embedded"
MAX_WARNINGS = 20
SHELL_COMMANDS = frozenset(
    {
        *("/agents", "/approvals", "/audit", "/clear", "/compact", "/detach", "/diff", "/exit"),
        *("/help", "/jobs", "/mcp", "/mode", "/model", "/queue", "/quit", "/resume", "/undo"),
        *("/review", "/rewind", "/trust", "/context", "/cost", "/verbose"),
    }
)


class SkillCatalog:
    def __init__(self) -> None:
        self.by_name: dict[str, Skill] = {}
        self.by_command: dict[str, Skill] = {}
        # Command files under a name that is the shell's, or their last part: `/commit`.
        self.aliases: dict[str, Skill] = {}
        self.items: list[SetupItem] = []

    @property
    def warnings(self) -> list[str]:
        faults = [str(item) for item in self.items if item.status == "faulty"]
        more = ["More skills have faults. Fix those above to see them."]
        return faults[:MAX_WARNINGS] + more * (len(faults) > MAX_WARNINGS)

    def add(self, skill: Skill, scope: str = "user") -> None:
        """A command file whose name is taken gets `scope` before it: `/project:review`."""
        note = ""
        if skill.kind == "command":
            self.aliases.setdefault("/" + skill.name.rpartition(":")[2], skill)
            if self._is_taken(skill.command) or skill.name in self.by_name:
                note = f"{skill.command} is taken."
                name = f"{scope}:{skill.name}"
                skill = replace(skill, name=name, command=f"/{name}")
        if (first := self.by_name.setdefault(skill.name.lower(), skill)) is not skill:
            self.pass_over(skill.file, f"{first.file} has the same name, and comes first.")
            return
        if skill.warning:
            self.warn(f"{skill.file}: {skill.warning}")
        if self._is_taken(skill.command):
            self.warn(
                f"{skill.file}: the command {skill.command} is taken. "
                "Give the skill another `slash_command`."
            )
        else:
            self.by_command[skill.command] = skill
        if skill.unused_keys:
            note = f"{note} fuse has no use for {', '.join(skill.unused_keys)}.".strip()
        source = "built-in" if skill.file.is_relative_to(EMBEDDED) else str(skill.file)
        self.items.append(SetupItem(skill.kind, "loaded", source, skill.command, note))

    def find(self, command: str) -> Skill | None:
        return self.by_command.get(command.lower()) or self.aliases.get(command.lower())

    def skip(self, file: Path, reason: object, kind: str = "skill") -> None:
        self.items.append(
            faulty(kind, "", f"Skipped the {kind} {source_of(file, reason)}: {reason}")
        )

    def pass_over(self, path: Path, reason: str) -> None:
        self.items.append(SetupItem("skill", "unused", str(path), detail=reason))

    def warn(self, text: str) -> None:
        self.items.append(faulty("skill", "", text))

    def _is_taken(self, command: str) -> bool:
        return command in SHELL_COMMANDS or command in self.by_command

    def for_model(self) -> list[Skill]:
        return [skill for skill in self.by_name.values() if not skill.user_only]

    def menu(self) -> list[dict[str, str]]:
        return [
            {"command": command, "description": one_line(f"{s.hint} {s.description}".strip())}
            for command, s in sorted((self.aliases | self.by_command).items())
            if command not in SHELL_COMMANDS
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
