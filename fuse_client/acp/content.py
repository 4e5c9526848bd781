"""The protocol's content blocks: text for the editor to show, and the parts of a prompt."""

import os
import re
from collections.abc import Iterator

from fuse_client.daemon.wire import Json
from fuse_proto.diff import DiffLine, read_diff
from fuse_proto.text import printable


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
    hunks: list[tuple[str, int, list[DiffLine]]] = []
    path = ""
    for line in read_diff(diff):
        if line.kind == "hunk":
            hunks.append((path, max(line.new, 1), []))
        elif line.kind != "other":
            hunks[-1][2].append(line)
        elif line.text.startswith(("--- a/", "+++ b/")):
            path = os.path.normpath(os.path.join(directory, line.text[6:]))
    for path, start, lines in hunks:
        old = "".join(f"{line.text[1:]}\n" for line in lines if line.kind != "added")
        new = "".join(f"{line.text[1:]}\n" for line in lines if line.kind != "removed")
        yield {"type": "diff", "path": path, "oldText": old or None, "newText": new}, start
