"""Tool calls, diffs and decisions as lines of text. Everything from an event is made printable."""

import json
import re

from fuse_client.daemon.wire import Json
from fuse_client.display.style import Paint, clip
from fuse_proto.text import one_line, printable
from fuse_proto.tools import TOOLS, patch_in


def summary(tool: str, args: object) -> str:
    """A call's main arguments, on one line."""
    if not isinstance(args, dict):
        return one_line(str(args or ""))
    if patch := patch_in(tool, args):
        from fuse_proto.patch import describe

        return one_line(("apply_patch: " if TOOLS[tool].runs else "") + describe(patch[0]))
    if tool not in TOOLS:
        return one_line(json.dumps(args, ensure_ascii=False)) if args else ""
    values = (args[name] for name in TOOLS[tool].subject if args.get(name))
    words = (word for value in values for word in (value if isinstance(value, list) else [value]))
    return one_line(" ".join(map(str, words)))


def text_lines(text: str) -> list[str]:
    return printable(text.replace("\r\n", "\n")).expandtabs(4).rstrip("\n").split("\n")


def diff_lines(diff: str, paint: Paint) -> list[str]:
    """A unified diff with line numbers. In a git diff, each file is headed by its name."""
    lines: list[str] = []
    old = new = old_left = new_left = 0
    first_hunk = True
    for line in text_lines(diff):
        # Counting tells a file header from a removed line that starts with two dashes.
        if (old_left > 0 or new_left > 0) and line[:1] in "+- ":
            sign = line[:1] or " "
            number = paint(f"{old if sign == '-' else new:>4}", "dim")
            style = {"+": "green", "-": "red", " ": ""}[sign]
            lines.append(f"{number} {paint(f'{sign} {line[1:]}', style)}")
            if sign != "+":
                old, old_left = old + 1, old_left - 1
            if sign != "-":
                new, new_left = new + 1, new_left - 1
        elif hunk := re.match(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@", line):
            old, old_left, new, new_left = (int(number or 1) for number in hunk.groups())
            if not first_hunk:
                lines.append(paint("   ⋮", "dim"))
            first_hunk = False
        elif line.startswith("diff --git "):
            same = re.fullmatch(r"diff --git a/(.*) b/\1", line)
            lines.append(paint(same[1] if same else line[13:].replace(" b/", " → ", 1), "bold"))
            first_hunk = True
        elif not line.startswith(("--- ", "+++ ", "index ")):
            lines.append(paint(line, "dim"))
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
