"""Tool calls, diffs and decisions as lines of text. Everything from an event is made printable."""

import json
import re

from fuse_client.daemon.wire import Json
from fuse_client.display.style import Paint, clip
from fuse_proto.text import one_line, printable
from fuse_proto.tools import TOOLS, patch_in

_DIFF_STYLES = {"added": "green", "removed": "red", "same": ""}


def summary(tool: str, args: object) -> str:
    """A call's main arguments, on one line."""
    if not isinstance(args, dict):
        return one_line(str(args or ""))
    if patch := patch_in(tool, args):
        from fuse_proto.patch import describe

        return one_line(("apply_patch: " if TOOLS[tool].runs else "") + describe(patch[0]))
    if tool not in TOOLS:
        return one_line(json.dumps(args, ensure_ascii=False)) if args else ""
    if tool == "exit_plan":  # Prose. In a command, a line break has a meaning and must show.
        return one_line(" ".join(str(args.get("plan", "")).split()))
    values = (args[name] for name in TOOLS[tool].subject if args.get(name))
    words = (word for value in values for word in (value if isinstance(value, list) else [value]))
    return one_line(" ".join(map(str, words)))


def text_lines(text: str) -> list[str]:
    return printable(text.replace("\r\n", "\n")).expandtabs(4).rstrip("\n").split("\n")


def diff_lines(diff: str, paint: Paint) -> list[str]:
    """A unified diff with line numbers. In a git diff, each file is headed by its name."""
    from fuse_proto.diff import read_diff  # Most tasks show no diff.

    lines: list[str] = []
    first_hunk = True
    for kind, text, old, new in read_diff("\n".join(text_lines(diff))):
        if kind in _DIFF_STYLES:
            number = paint(f"{new or old:>4}", "dim")
            lines.append(f"{number} {paint(f'{text[:1]:1} {text[1:]}', _DIFF_STYLES[kind])}")
        elif kind == "hunk":
            if not first_hunk:
                lines.append(paint("   ⋮", "dim"))
            first_hunk = False
        elif text.startswith("diff --git "):
            same = re.fullmatch(r"diff --git a/(.*) b/\1", text)
            lines.append(paint(same[1] if same else text[13:].replace(" b/", " → ", 1), "bold"))
            first_hunk = True
        elif not text.startswith(("--- ", "+++ ", "index ")):
            lines.append(paint(text, "dim"))
    return lines


def decision_text(decision: Json) -> str:
    why = one_line(decision.get("reason") or "")
    verdict = {"allow": "allowed", "deny": "denied"}.get(decision["verdict"], "asked")
    if decision.get("decided_by") == "human":
        return why.replace("the user", "you", 1) or f"{verdict} by you"
    by = one_line(decision.get("layer", ""))
    return f"{verdict} by {by}: {why}" if why else f"{verdict} by {by}"


def job_end_text(job: Json) -> str:
    return one_line(f"Job {job['id']} {job['status']}: {job['command']}")


def thought_line(thinking: str, width: int, unfold: str) -> str:
    """A model's thinking, folded to its first words. `unfold` names the way to see it all."""
    start = one_line(" ".join(thinking[:400].replace("**", "").split()))
    note = f" ({len(thinking.split()):,} words, {unfold})"
    return clip(f"∴ Thought: {start}", max(width - len(note), 12)) + note


def rewind_text(rewind: Json) -> str:
    if rewind["request"]:
        return f"The model forgets request {rewind['request']} and all that followed it."
    return "The model again knows what the last rewind took out."


def retry_text(retry: Json) -> str:
    seconds = max(retry["wait_seconds"], 1)
    return f"{one_line(retry['reason']).rstrip('.')}. Trying again in {seconds:.0f}s."
