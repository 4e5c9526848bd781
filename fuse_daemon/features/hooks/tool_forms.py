"""Shows a call to a hook as Claude Code would, and reads a hook's changes back."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from fuse_daemon.core.config.foreign.hooks import Hook
from fuse_daemon.core.events import Json
from fuse_daemon.engine.tool import ToolResult
from fuse_proto.tools import TOOLS, patch_in, traits_of

if TYPE_CHECKING:
    from fuse_proto.patch import FilePatch

# Their names for a tool, the usual one first, and for the arguments that differ.
_FORMS: dict[str, tuple[tuple[str, ...], dict[str, str]]] = {
    "bash": (("Bash",), {"background": "run_in_background"}),
    # What is typed into a job may be a command.
    "job": (("Bash",), {"input": "command"}),
    "read_file": (("Read",), {"path": "file_path", "start_line": "offset"}),
    "write_file": (("Write",), {"path": "file_path"}),
    "edit_file": (("Edit", "MultiEdit"), {"path": "file_path"}),
    "list_directory": (("Glob", "LS"), {"glob": "pattern"}),
    "grep": (("Grep",), {}),
    "web_fetch": (("WebFetch",), {}),
    "web_search": (("WebSearch",), {}),
    "skill": (("Skill",), {"name": "skill"}),
    "spawn_agent": (
        ("Agent", "Task"),
        {"task": "prompt", "label": "description", "agent": "subagent_type"},
    ),
    "ask_user": (("AskUserQuestion",), {}),
    "exit_plan": (("ExitPlanMode",), {}),
}


class ToolForm(Struct, frozen=True):
    # A matcher may use any of them. The hook is told the first.
    names: tuple[str, ...]
    input: Json


def forms_of(tool: str, args: Json, workspace: Path) -> list[ToolForm]:
    """One form, but for a patch, which has one for each file."""
    if traits_of(tool).patch:
        return _patch_forms(tool, args, workspace)
    if tool.startswith("mcp:"):
        return [ToolForm(("mcp__" + tool[4:].replace("/", "__", 1), tool), args)]
    names, renamed = _FORMS.get(tool, ((), {}))
    if tool == "job" and not args.get("input"):
        names = ()
    shown = dict(args)
    if (key := traits_of(tool).path) and key in args:
        shown[key] = os.path.abspath(workspace / args[key])
    if seconds := shown.pop("timeout_seconds", 0):
        shown["timeout"] = seconds * 1000
    if (last := shown.pop("end_line", 0)) > 0:
        shown["limit"] = last - max(args.get("start_line", 1), 1) + 1
    return [ToolForm((*names, tool), {renamed.get(k, k): value for k, value in shown.items()})]


def matches_some_tool(hook: Hook) -> bool:
    """A server's tools are not known before it starts, so any matcher of theirs counts."""
    names = [*TOOLS, *(name for theirs, _ in _FORMS.values() for name in theirs)]
    return "mcp" in hook.matcher.lower() or hook.matches(*names)


def rewritten(tool: str, args: Json, shown: Json, updated: Json) -> Json:
    """`args`, with what differs between `shown` and `updated`. Raises ValueError."""
    changes = {key: value for key, value in updated.items() if shown.get(key) != value}
    if changes and traits_of(tool).patch:
        raise ValueError("a patch cannot be rewritten")
    if tool.startswith("mcp:"):
        return updated
    ours = {theirs: key for key, theirs in _FORMS.get(tool, ((), {}))[1].items()}
    result = args | {ours.get(key, key): value for key, value in changes.items()}
    try:
        if "timeout" in changes:
            result["timeout_seconds"] = -(-int(result.pop("timeout")) // 1000)
        if "limit" in changes:
            result["end_line"] = int(result.get("start_line", 1)) + int(result.pop("limit")) - 1
    except (TypeError, OverflowError):
        raise ValueError("a number is missing") from None
    return result


def response_of(form: ToolForm, result: ToolResult) -> Json:
    if form.names[0] == "Bash":
        code = result.details.get("exit_code")
        stopped = result.outcome in ("timeout", "cancelled")
        return {"stdout": result.text, "stderr": "", "interrupted": stopped, "exit_code": code}
    path = {"filePath": form.input["file_path"]} if "file_path" in form.input else {}
    return {**path, "success": not result.is_error, "content": result.text}


def _patch_forms(tool: str, args: Json, workspace: Path) -> list[ToolForm]:
    from fuse_proto.patch import PatchError, parse  # Seldom needed.

    text, folder = patch_in(tool, args) or ("", "")
    try:
        files = parse(text)
    except PatchError:
        return [ToolForm((tool,), args)]
    return [form for file in files for form in _file_forms(tool, file, workspace / folder)]


def _file_forms(tool: str, file: "FilePatch", folder: Path) -> list[ToolForm]:
    lines = [line for chunk in file.chunks for line in chunk.lines]
    old, new = ("\n".join(line[1:] for line in lines if line[:1] != other) for other in "+-")
    path = {"file_path": os.path.abspath(folder / file.path)}
    if file.action == "Add":
        return [ToolForm(("Write", tool), path | {"content": f"{new}\n"})]
    edit = {"old_string": old, "new_string": new}
    moved = [{"file_path": os.path.abspath(folder / file.move_to)}] if file.move_to else []
    return [ToolForm(("Edit", "MultiEdit", tool), each | edit) for each in (path, *moved)]
