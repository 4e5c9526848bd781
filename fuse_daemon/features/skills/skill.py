"""One `SKILL.md`: front matter, then the instructions."""

import re
from pathlib import Path

from msgspec import Struct

from fuse_daemon.core.config.document import ConfigError, parse
from fuse_daemon.core.errors import FuseError

FILE_NAME = "SKILL.md"
MAX_BYTES = 256 << 10
MAX_FRONT_MATTER = 16 << 10
MAX_NAME = 64
MAX_DESCRIPTION = 1024

_FENCE = re.compile(r"^---[ \t]*$", re.MULTILINE)
# Each of our fields is parsed alone, since the fields of other tools are often not valid YAML.
_FIELD = re.compile(
    r"^[\"']?(name|description|slash[_-]command|disable[_-]model[_-]invocation)[\"']? *:"
    r"(.*(?:\n(?:[ \t].*|$))*)",
    re.MULTILINE | re.IGNORECASE,
)
_CLOSERS = {'"': '"', "'": "'", "[": "]", "{": "}"}


class BrokenSkill(FuseError):
    pass


class Skill(Struct, frozen=True):
    name: str
    description: str
    # With its slash.
    command: str
    body: str
    directory: Path
    # Whether the directory holds more than the one file.
    has_files: bool
    # Only the user's slash call may load it.
    user_only: bool

    @property
    def text(self) -> str:
        if not self.has_files:
            return self.body
        return f"The files that this skill names are in {self.directory}\n\n{self.body}"


def parse_skill(content: bytes, directory: Path, *, has_files: bool) -> Skill:
    if len(content) > MAX_BYTES:
        raise BrokenSkill(f"it is larger than {MAX_BYTES >> 10} KiB. Move details to other files.")
    try:
        text = re.sub(r"\r\n?", "\n", content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise BrokenSkill("it is not UTF-8 text. Save it as UTF-8.") from None
    parts = _FENCE.split(text.lstrip(), maxsplit=2)
    if len(parts) < 3 or parts[0]:
        raise BrokenSkill("start it with `name` and `description` between two lines of `---`.")
    if len(parts[1]) > MAX_FRONT_MATTER:
        raise BrokenSkill(f"its front matter is over {MAX_FRONT_MATTER >> 10} KiB. Shorten it.")
    written = {key.lower().replace("-", "_"): value for key, value in _FIELD.findall(parts[1])}
    fields = {key: _one_line(key, value) for key, value in written.items()}
    name = fields.get("name") or directory.name
    if len(name) > MAX_NAME or not name.isprintable():
        raise BrokenSkill(f"give it a `name` of at most {MAX_NAME} printable characters.")
    if not fields.get("description"):
        raise BrokenSkill("add a `description` that says when to use it.")
    words = re.findall(r"[\w.:-]+", (fields.get("slash_command") or name).lower())
    if not words:
        raise BrokenSkill("give it a `slash_command` of letters, digits and hyphens.")
    if not (body := parts[2].strip()):
        raise BrokenSkill("write its instructions after the front matter.")
    return Skill(
        name=name,
        description=fields["description"][:MAX_DESCRIPTION],
        command="/" + "-".join(words)[:MAX_NAME],
        body=body,
        directory=directory,
        has_files=has_files,
        user_only=fields.get("disable_model_invocation", "").lower() in ("true", "yes"),
    )


def _one_line(key: str, written: str) -> str:
    """The YAML value, or the text as written where it is prose that YAML refuses: `Use for: x`."""
    try:
        value = parse(Path(), f"value: {written}".encode(), MAX_BYTES).data.get("value", "")
    except ConfigError:
        value = None
    if not isinstance(value, str):
        value = re.sub(r"\A\s*[|>][+-]?\s", "", written).strip()
        if _CLOSERS.get(value[:1], "") not in value[1:]:
            raise BrokenSkill(f"close the {value[0]} that opens its `{key}`.")
    return " ".join(value.split())
