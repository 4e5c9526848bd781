"""One `SKILL.md`: front matter, then the instructions."""

import re
from pathlib import Path

from msgspec import Struct

from fuse_daemon.core.config.document import ConfigError, parse
from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.text_files import decode_utf8

FILE_NAME = "SKILL.md"
MAX_BYTES = 256 << 10
MAX_FRONT_MATTER = 16 << 10
MAX_NAME = 64
MAX_DESCRIPTION = 1024

_FENCE = re.compile(r"^---[ \t]*$", re.MULTILINE)
# Each of our fields is parsed alone, since the fields of other tools are often not valid YAML.
_OUR_KEY = r"[\"']?(?i:name|description|slash[_-]command|disable[_-]model[_-]invocation)[\"']? *:"
_OTHER_KEY = r"[\"']?[a-z_][\w.-]*[\"']? *:(?!\S)"
_FIELD = re.compile(rf"^({_OUR_KEY})(.*(?:\n(?:[ \t].*|$))*)", re.MULTILINE)
# A description is prose, so it goes on to the next key even where people do not indent it.
_PROSE = re.compile(rf".*(?:\n(?!{_OUR_KEY}|{_OTHER_KEY}).*)*")
_COMMENT_LINE = re.compile(r"\n#+(?:[ \t].*)?$", re.MULTILINE)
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
    # What the user should know of a skill that loads all the same.
    warning: str = ""

    @property
    def text(self) -> str:
        if not self.has_files:
            return self.body
        return f"The files that this skill names are in {self.directory}\n\n{self.body}"


def parse_skill(content: bytes, directory: Path, *, has_files: bool) -> Skill:
    if len(content) > MAX_BYTES:
        raise BrokenSkill(f"it is larger than {MAX_BYTES >> 10} KiB. Move details to other files.")
    try:
        text = decode_utf8(content)
    except FuseError as error:
        raise BrokenSkill(str(error)) from None
    parts = _FENCE.split(text.lstrip(), maxsplit=2)
    if len(parts) < 3 or parts[0]:
        raise BrokenSkill("start it with `name` and `description` between two lines of `---`.")
    if len(parts[1]) > MAX_FRONT_MATTER:
        raise BrokenSkill(f"its front matter is over {MAX_FRONT_MATTER >> 10} KiB. Shorten it.")
    fields, warning = _fields(parts[1])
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
        warning=warning,
    )


def _fields(front_matter: str) -> tuple[dict[str, str], str]:
    """Also returns a warning, if something that was written does not count."""
    fields: dict[str, str] = {}
    warning = ""
    for found in _FIELD.finditer(front_matter):
        key, written = found[1].strip("\"' :").lower().replace("-", "_"), found[2]
        if key in fields:
            warning = f"`{key}` is set twice, and only the last counts. Keep one."
        if key == "description" and (prose := _PROSE.match(front_matter, found.start(2))):
            written = _COMMENT_LINE.sub("", prose[0]).replace("\n", "\n ")
        fields[key] = _one_line(key, written)
    if len(fields.get("description", "")) > MAX_DESCRIPTION:
        warning = f"its description is cut at {MAX_DESCRIPTION} characters. Shorten it."
    return fields, warning


def _one_line(key: str, written: str) -> str:
    """The YAML value, or the text as written where it is prose that YAML refuses: `Use for: x`."""
    try:
        value = parse(Path(), f"value: {written}".encode(), MAX_BYTES).data.get("value", "")
    except ConfigError:
        value = None
    # YAML would end unquoted prose at ` #`, and take a first word such as `&more` for an anchor.
    if key == "description" and written.strip()[:1] not in ("", *"\"'|>"):
        value = None
    if not isinstance(value, str):
        value = re.sub(r"\A\s*[|>][+-]?\s", "", written).strip()
        if _CLOSERS.get(value[:1], "") not in value[1:]:
            raise BrokenSkill(f"close the {value[0]} that opens its `{key}`.")
    return " ".join(value.split())
