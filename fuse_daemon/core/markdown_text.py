"""Tells a Markdown text's prose from its code."""

import re
from collections.abc import Iterator

_FENCE = re.compile(r"[\s>]*(`{3,}(?!.*`)|~{3,})")
_CODE_OR_COMMENT = re.compile(r"``(?:[^`]|`(?!`))*+``|`[^`]*+`|<!--.*?(?:-->|$)")


def fenced_lines(text: str) -> Iterator[tuple[str, bool]]:
    """Each line with its end, and whether it belongs to a fenced block."""
    opening = ""
    for line in re.findall(r".*\n|.+", text):
        fence = _FENCE.match(line)
        yield line, bool(opening or fence)
        if fence and not opening:
            opening = fence[1]
        elif fence and fence[1].startswith(opening) and not line[fence.end() :].strip():
            opening = ""


def prose_lines(text: str) -> Iterator[tuple[int, str]]:
    """The numbered lines outside fenced blocks, without inline code and HTML comments."""
    in_comment = False
    for number, (line, fenced) in enumerate(fenced_lines(text), 1):
        if in_comment:
            _, end, line = line.partition("-->")
            in_comment = not end
        if not fenced and not in_comment:
            last = ["", *_CODE_OR_COMMENT.findall(line)][-1]
            in_comment = last.startswith("<!--") and not last.endswith("-->")
            yield number, _CODE_OR_COMMENT.sub(" ", line)
