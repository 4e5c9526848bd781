"""Where instruction files lie, and which folders a tool call touches."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fuse_daemon.core.events import Json
from fuse_proto.tools import edited_paths, traits_of

RULES = ".claude/rules"
_OVERRIDE = "AGENTS.override.md"
_NAMES = ("AGENTS.md", _OVERRIDE, "CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
_MAX_WORDS = 100
_WORD = re.compile(r"[^\s\"'`;|&<>()=$]{1,512}")


def files_in(folder: Path) -> list[Path]:
    """A name counts in any letter case. Codex's override stands in place of AGENTS.md."""
    found = [path for name in _NAMES for path in _named(folder / name)]
    if any(path.name.lower() == _OVERRIDE.lower() for path in found):
        return [path for path in found if path.name.lower() != "agents.md"]
    return found


def exact_files_in(folder: Path) -> list[Path]:
    """In a subfolder, `agents.md` is more often a page of the docs."""
    return [path for path in files_in(folder) if path.name[:6].isupper()]


def personal_files(user_home: Path, fuse_home: Path) -> list[Path]:
    places = (
        Path("/etc/claude-code/CLAUDE.md"),
        fuse_home / "AGENTS.md",
        user_home / ".claude/CLAUDE.md",
        user_home / ".codex/AGENTS.md",
    )
    return [path for path in places if os.path.lexists(path)]


def touched_paths(tool: str, args: Json, workspace: Path) -> Iterator[Path]:
    """The paths that a call names. In a command, any word that is one counts."""
    traits = traits_of(tool)
    folder = workspace / str(args.get("working_dir") or ".")
    if traits.edits:
        words = edited_paths(tool, args)
    elif traits.path:
        words = [str(args.get(traits.path) or ".")]
    elif traits.runs and "command" in args:
        named = dict.fromkeys(_WORD.findall(str(args["command"])))
        words = [".", *(w for w in list(named)[:_MAX_WORDS] if os.path.lexists(folder / w))]
    else:
        words = []
    for word in (word for word in words if "\0" not in f"{folder}{word}"):
        yield Path(os.path.realpath(folder / word))


def _named(path: Path) -> list[Path]:
    with suppress(OSError):
        wanted = path.name.lower()
        return sorted(path.with_name(n) for n in os.listdir(path.parent) if n.lower() == wanted)
    return []
