"""The front matter of skills, commands, subagents and rules, as people really write it."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.text_files import decode_utf8

MAX_BYTES = 256 << 10
MAX_FRONT_MATTER = 16 << 10

_FENCE = re.compile(r"^---[ \t]*$", re.MULTILINE)
_OTHER_KEY = r"[\"']?[a-z_][\w.-]*[\"']? *:(?!\S)"
_ANY_KEY = re.compile(rf"^{_OTHER_KEY}", re.MULTILINE)
_COMMENT_LINE = re.compile(r"\n#+(?:[ \t].*)?$", re.MULTILINE)
# As on a line of its own, a `#` starts a comment only before a space: `"Fixes" #12` is prose.
_QUOTED_THEN_HASH = re.compile(r"""\s*(?:"(?:[^"\\]|\\.)*"|'(?:[^']|'')*')\s+#+[^\s#]""", re.DOTALL)
_CLOSERS = {'"': '"', "'": "'", "[": "]", "{": "}"}
# A comma or a space inside brackets is part of the item: `Bash(git add:*)`, `*.{ts,tsx}`.
_ITEM = r"(?:\([^()]*\)|\{[^{}]*\}|[^,\n%s])+"


class BrokenFile(FuseError):
    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


class MarkdownFile(Struct, frozen=True):
    """Each field is parsed alone, since the fields of other tools are often not valid YAML."""

    has_front_matter: bool
    # The wanted fields as they are written, with their lines.
    fields: dict[str, tuple[str, int]]
    other_keys: list[str]
    body: str
    warning: str

    def text(self, key: str) -> str:
        """The YAML value, or the text as written where it is prose that YAML refuses."""
        written, line = self.fields.get(key, ("", 0))
        # YAML would end unquoted prose at ` #`, and take a first word like `&more` for an anchor.
        is_plain = written.strip()[:1] not in ("", *"\"'|>")
        is_prose = key == "description" and (is_plain or _QUOTED_THEN_HASH.match(written))
        value = None if is_prose else _scalar(written)
        if value is None:
            value = re.sub(r"\A\s*[|>][+-]?\s", "", written).strip()
            if _CLOSERS.get(value[:1], "") not in value[1:]:
                raise BrokenFile(f"close the {value[0]} that opens its `{key}`.", line)
        return " ".join(value.split())

    def items(self, key: str, *, spaces_divide: bool) -> list[str]:
        """A YAML list, or items with commas between them."""
        written = re.sub(r"(?m)^\s*-(?!\S)|\s#.*", "\n", self.fields.get(key, ("", 0))[0]).strip()
        if written.startswith("[") and written.endswith("]"):
            written = written[1:-1]
        found = re.findall(_ITEM % (r"\s" if spaces_divide else ""), written.lstrip("|>-"))
        return [item for each in found if (item := each.strip().strip("\"'"))]

    def flag(self, key: str) -> bool | None:
        answers = {"true": True, "yes": True, "false": False, "no": False}
        return answers.get(self.text(key).lower())


def parse_markdown(content: bytes, keys: Collection[str]) -> MarkdownFile:
    """A key such as `max_turns` also counts as `max-turns` and `maxTurns`."""
    if len(content) > MAX_BYTES:
        raise BrokenFile(f"it is larger than {MAX_BYTES >> 10} KiB. Move details to other files.")
    try:
        text = decode_utf8(content)
    except FuseError as error:
        raise BrokenFile(str(error)) from None
    parts = _FENCE.split(text.lstrip(), maxsplit=2)
    if len(parts) < 3 or parts[0]:
        return MarkdownFile(False, {}, [], text.strip(), "")
    front, first_line = parts[1], text.count("\n", 0, text.index("---")) + 1
    if len(front) > MAX_FRONT_MATTER:
        fix = f"its front matter is over {MAX_FRONT_MATTER >> 10} KiB. Shorten it."
        raise BrokenFile(fix, first_line)
    wanted = {_plain(key): key for key in keys}
    our_key = rf"[\"']?(?i:{'|'.join(key.replace('_', '[_-]?') for key in keys)})[\"']? *:"
    # A description is prose, so it goes on to the next key even where people do not indent it.
    prose = re.compile(rf".*(?:\n(?!{our_key}|{_OTHER_KEY}).*)*")
    fields: dict[str, tuple[str, int]] = {}
    warning = ""
    for found in re.finditer(rf"(?m)^({our_key})(.*(?:\n(?:[ \t].*|- .*|$))*)", front):
        key, written = wanted[_plain(found[1])], found[2]
        if key in fields:
            warning = f"`{key}` is set twice, and only the last counts. Keep one."
        if key == "description" and (whole := prose.match(front, found.start(2))):
            written = _COMMENT_LINE.sub("", whole[0]).replace("\n", "\n ")
        fields[key] = written, first_line + front.count("\n", 0, found.start())
    others = [key.strip("\"' :") for key in _ANY_KEY.findall(front) if _plain(key) not in wanted]
    return MarkdownFile(True, fields, list(dict.fromkeys(others)), parts[2].strip(), warning)


def _plain(key: str) -> str:
    return re.sub(r"[\W_]", "", key).lower()


def _scalar(written: str) -> str | None:
    """None unless it is one plain YAML scalar. It reads events, so nothing nests or expands."""
    word = written.rstrip("\n").strip(" ")
    if not word or (word.isascii() and word.strip("/").isalnum() and word.lower() != "null"):
        return word
    import yaml  # Slow, and the built-in skills need none.

    with suppress(yaml.YAMLError):
        match list(yaml.parse(f"value: {written}", Loader=yaml.CBaseLoader))[3:]:
            case [_, yaml.ScalarEvent() as found, yaml.MappingEndEvent(), _, _] if not found.tag:
                is_null = not found.style and found.value in ("~", "null", "Null", "NULL")
                return "" if is_null else str(found.value)
    return None


def source_of(path: Path, error: object) -> str:
    """`file:line` if the error has a line."""
    return f"{path}:{error.line}" if isinstance(error, BrokenFile) and error.line else str(path)
