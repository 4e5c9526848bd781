"""The `hooks` block, in the user's config and in a settings file alike."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from fuse_daemon.core.config.document import Document, KeyPath
from fuse_daemon.core.config.fields import parse_duration
from fuse_daemon.core.config.foreign.json_file import by_lower_key
from fuse_daemon.core.setup_items import SetupItem, faulty
from fuse_policy.restrictions import validate_restriction

EVENTS = (
    *("PreToolUse", "PostToolUse", "PostToolUseFailure", "UserPromptSubmit"),
    *("SessionStart", "SessionEnd", "Stop", "SubagentStop"),
)
MAX_HOOKS = 100
MAX_COMMAND = 16 << 10
DEFAULT_SECONDS = 600.0
MAX_SECONDS = 3600.0
_EVENT_NAMES = {event.lower(): event for event in EVENTS}
_NO_SUCH_EVENT = [
    "notification",
    "permissionrequest",
    "permissiondenied",
    "precompact",
    "postcompact",
    "subagentstart",
    "setup",
    "stopfailure",
    "teammateidle",
    "taskcreated",
    "taskcompleted",
    "instructionsloaded",
    "configchange",
    "cwdchanged",
    "filechanged",
    "worktreecreate",
    "worktreeremove",
    "elicitation",
    "elicitationresult",
]
_KNOWN_KEYS = {"type", "command", "args", "timeout", "if", "async"}
_PLAIN_NAMES = re.compile(r"[\w\s|,-]+")
_SHAPE = 'write a list of {"matcher": ..., "hooks": [{"type": "command", "command": ...}]}.'


class Hook(Struct, frozen=True):
    event: str
    matcher: str
    command: str
    timeout: float = DEFAULT_SECONDS
    # A permission rule. If set, the hook runs only for the calls that it matches.
    condition: str = ""
    # Nothing waits for it, so it decides nothing.
    background: bool = False
    # The file and line.
    source: str = ""
    # The folder of the repository that defines it. None for the user's own.
    project: Path | None = None

    @property
    def title(self) -> str:
        return " ".join(filter(None, [self.event, self.matcher]))

    @property
    def guards(self) -> bool:
        return self.event == "PreToolUse" and not self.background

    def matches(self, *names: str) -> bool:
        if self.matcher in ("", "*") or not names:
            return True
        if _PLAIN_NAMES.fullmatch(self.matcher):
            wanted = {name.strip().lower() for name in re.split("[|,]", self.matcher)}
            return any(name.lower() in wanted for name in names)
        return any(re.search(self.matcher, name, re.IGNORECASE) for name in names)


def parse_hooks(
    document: Document, block: Any, project: Path | None = None
) -> tuple[list[Hook], list[SetupItem]]:
    """The hooks, and what was left out. A faulty hook costs only itself."""
    found = list(_entries(document, block, project))
    hooks = [each for each in found if isinstance(each, Hook)]
    items = [each for each in found if isinstance(each, SetupItem)]
    if len(hooks) > MAX_HOOKS:
        items.append(faulty("hook", document.path, f"only its first {MAX_HOOKS} hooks are used."))
    return hooks[:MAX_HOOKS], items


def _entries(document: Document, block: Any, project: Path | None) -> Iterator[Hook | SetupItem]:
    if not isinstance(block, dict):
        fix = f"`hooks` is not used: under each event's name, {_SHAPE}"
        yield faulty("hook", document.source(("hooks",)), fix)
        return
    for name, groups in block.items():
        key: KeyPath = ("hooks", name)
        source, word = document.source(key), name.strip().lower().replace("_", "")
        if not groups:
            continue
        if word in _NO_SUCH_EVENT:
            yield SetupItem("hook", "unused", source, name, "fuse has no such event.")
        elif word not in _EVENT_NAMES:
            yield faulty("hook", source, f"not an event. Use one of {', '.join(EVENTS)}.", name)
        elif not isinstance(groups, list):
            yield faulty("hook", source, _SHAPE, name)
        else:
            for index, group in enumerate(groups):
                yield from _group(document, (*key, index), _EVENT_NAMES[word], group, project)


def _group(
    document: Document, key: KeyPath, event: str, group: Any, project: Path | None
) -> Iterator[Hook | SetupItem]:
    fields = by_lower_key(group) if isinstance(group, dict) else {}
    if not isinstance(handlers := fields.get("hooks"), list):
        yield faulty("hook", document.source(key), _SHAPE, event)
        return
    for index, handler in enumerate(handlers):
        source = document.source((*key, "hooks", index))
        given = by_lower_key(handler) if isinstance(handler, dict) else {}
        try:
            yield _hook(event, fields.get("matcher", ""), given, source, project)
        except ValueError as error:
            yield faulty("hook", source, f"it does not run: {error}.", event)
            continue
        if unknown := sorted(given.keys() - _KNOWN_KEYS):
            detail = f"fuse has no use for {', '.join(unknown)}."
            yield SetupItem("setting", "unused", source, event, detail)


def _hook(
    event: str, matcher: Any, given: dict[str, Any], source: str, project: Path | None
) -> Hook:
    command, words, condition = given.get("command"), given.get("args"), given.get("if", "")
    if str(given.get("type", "command")).strip().lower() != "command":
        raise ValueError("fuse runs only hooks of the type `command`")
    if not isinstance(command, str) or not command.strip():
        raise ValueError("add its `command`, as one piece of text")
    if not isinstance(matcher, str) or not isinstance(condition, str):
        raise ValueError("write `matcher` and `if` as text")
    if not isinstance(words, list | None):
        raise ValueError("write `args` as a list")
    if words:
        command = " ".join(_quoted(str(word)) for word in (command, *words))
    if len(command.encode()) > MAX_COMMAND:
        raise ValueError(f"its command is over {MAX_COMMAND >> 10} KiB. Move it to a script")
    if (matcher := matcher.strip()) != "*":
        try:
            re.compile(matcher)
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"its `matcher` is not a regular expression ({error})") from None
    if condition:
        validate_restriction(condition)
    seconds = _seconds(str(given.get("timeout", DEFAULT_SECONDS)).strip())
    background = str(given.get("async")).lower() == "true"
    return Hook(event, matcher, command.strip(), seconds, condition, background, source, project)


def _quoted(word: str) -> str:
    return shlex.quote(word).replace("${CLAUDE_PROJECT_DIR}", "'\"$CLAUDE_PROJECT_DIR\"'")


def _seconds(written: str) -> float:
    seconds = float(written) if re.fullmatch(r"\d+(\.\d*)?", written) else None
    try:
        return min(parse_duration(written) if seconds is None else seconds, MAX_SECONDS) or (
            DEFAULT_SECONDS
        )
    except ValueError:
        raise ValueError("write its `timeout` in seconds") from None
