"""Reads a unified diff, as git and the file tools write it."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")


class DiffLine(NamedTuple):
    # `hunk` is a hunk's first line. `other` is a file's header or a remark, such as `\ No newline`.
    kind: Literal["added", "removed", "same", "hunk", "other"]
    # With its sign, if it has one.
    text: str
    # Its number in each file that has it, and else 0. For `hunk`, where the hunk starts.
    old: int = 0
    new: int = 0


def read_diff(diff: str) -> Iterator[DiffLine]:
    old = new = old_left = new_left = 0
    for line in diff.removesuffix("\n").split("\n"):
        # Counting tells a file's header from a removed line that starts with two dashes.
        sign = (line[:1] or " ") if old_left > 0 or new_left > 0 else ""
        if sign == "+":
            yield DiffLine("added", line, new=new)
        elif sign == "-":
            yield DiffLine("removed", line, old=old)
        elif sign == " ":
            yield DiffLine("same", line, old, new)
        elif hunk := _HUNK.match(line):
            old, old_left, new, new_left = (int(number or 1) for number in hunk.groups())
            yield DiffLine("hunk", line, old, new)
        else:
            yield DiffLine("other", line)
        if sign in ("-", " "):
            old, old_left = old + 1, old_left - 1
        if sign in ("+", " "):
            new, new_left = new + 1, new_left - 1
