"""One `SKILL.md`, or one command file: front matter, then the instructions."""

import re
from pathlib import Path

from msgspec import Struct

from fuse_daemon.core.front_matter import BrokenFile, MarkdownFile, parse_markdown

FILE_NAME = "SKILL.md"
MAX_NAME = 64
MAX_DESCRIPTION = 1024
_KEYS = (
    *("name", "description", "slash_command", "disable_model_invocation"),
    *("argument_hint", "arguments"),
)


class Skill(Struct, frozen=True):
    name: str
    description: str
    # With its slash.
    command: str
    body: str
    file: Path
    # Whether its directory holds more than the one file.
    has_files: bool
    # Only the user's slash call may load it.
    user_only: bool
    # What the user should know of a skill that loads all the same.
    warning: str = ""
    # `skill`, or `command` for a command file.
    kind: str = "skill"
    hint: str = ""
    argument_names: tuple[str, ...] = ()
    unused_keys: tuple[str, ...] = ()

    @property
    def directory(self) -> Path:
        return self.file.parent


def parse_skill(content: bytes, directory: Path, *, has_files: bool) -> Skill:
    file = parse_markdown(content, _KEYS)
    if not file.has_front_matter:
        raise BrokenFile("start it with `name` and `description` between two lines of `---`.", 1)
    name = file.text("name") or directory.name
    if len(name) > MAX_NAME or not name.isprintable():
        raise BrokenFile(f"give it a `name` of at most {MAX_NAME} printable characters.")
    if not file.text("description"):
        raise BrokenFile("add a `description` that says when to use it.", 1)
    command = _command(file.text("slash_command") or name)
    return _skill(file, directory / FILE_NAME, name, command, "skill", has_files)


def parse_command(content: bytes, path: Path, folder: Path) -> Skill:
    """`folder/git/commit.md` is `/git:commit`. Only one with a description is the model's too."""
    file = parse_markdown(content, _KEYS)
    command = _command(":".join(path.relative_to(folder).with_suffix("").parts))
    return _skill(file, path, command[1:], command, "command", has_files=False)


def _command(name: str) -> str:
    if not (words := re.findall(r"[\w.:-]+", name.lower())):
        raise BrokenFile("give it a name or a `slash_command` of letters, digits and hyphens.")
    return "/" + "-".join(words)[:MAX_NAME]


def _skill(
    file: MarkdownFile, path: Path, name: str, command: str, kind: str, has_files: bool
) -> Skill:
    if not file.body:
        raise BrokenFile("write its instructions after the front matter.")
    description, warning = file.text("description"), file.warning
    if len(description) > MAX_DESCRIPTION:
        warning = f"its description is cut at {MAX_DESCRIPTION} characters. Shorten it."
    return Skill(
        name=name,
        description=(description or file.body.partition("\n")[0].strip("# "))[:MAX_DESCRIPTION],
        command=command,
        body=file.body,
        file=path,
        has_files=has_files,
        user_only=bool(file.flag("disable_model_invocation")) or not description,
        warning=warning,
        kind=kind,
        hint=" ".join(file.fields.get("argument_hint", ("", 0))[0].split()).strip("\"'")[:200],
        argument_names=tuple(file.items("arguments", spaces_divide=True)),
        unused_keys=tuple(file.other_keys),
    )
