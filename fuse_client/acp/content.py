"""The protocol's content blocks: text for the editor to show, and the parts of a prompt."""

import os
import re
from collections.abc import Iterator, Sequence

from fuse_client.daemon.wire import Json
from fuse_proto.text import printable

_HUNK = re.compile(r"@@ -\d+(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def fenced(text: str) -> str:
    """Editors render Markdown. No text can close a fence that is longer than its own backticks."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.rstrip()}\n{fence}"


def escaped(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>]", r"\\\g<0>", text)


def verbatim(text: str) -> Json:
    """A tool call's content that is shown as it is."""
    return {"type": "content", "content": text_block(fenced(printable(text)))}


def diff_hunks(diff: str, directory: str) -> Iterator[tuple[Json, int]]:
    """Yields each hunk of a unified diff as a call's content, with the line at which it starts."""
    lines, path = iter(diff.split("\n")), ""
    for line in lines:
        if line.startswith(("--- a/", "+++ b/")):
            path = os.path.normpath(os.path.join(directory, line[6:]))
        elif hunk := _HUNK.match(line):
            old, new = _sides(lines, int(hunk[1] or 1), int(hunk[3] or 1))
            texts = {"oldText": "".join(old) or None, "newText": "".join(new)}
            yield {"type": "diff", "path": path} | texts, max(int(hunk[2]), 1)


def _sides(lines: Iterator[str], old_count: int, new_count: int) -> tuple[Sequence[str], ...]:
    old: list[str] = []
    new: list[str] = []
    while (len(old) < old_count or len(new) < new_count) and (line := next(lines, "")):
        old += [f"{line[1:]}\n"] * (line[0] in "- ")
        new += [f"{line[1:]}\n"] * (line[0] in "+ ")
    return old, new
