"""Lays styled lines out in a given width."""

import re

from fuse_client.display.style import cells

_STYLE = re.compile(r"\x1b\[[0-9;]*m")
_PIECE = re.compile(r"\x1b\[[0-9;]*m|[^\x1b ]+ ?| ")
_RESET = "\x1b[0m"


def plain(line: str) -> str:
    return _STYLE.sub("", line)


def width_of(line: str) -> int:
    text = plain(line)
    return len(text) if text.isascii() else sum(map(cells, text))


def wrap(line: str, width: int, indent: str = "") -> list[str]:
    """Breaks between words where it can, and drops no character. Later rows get `indent`."""
    if width_of(line) <= width:
        return [line]
    margin = width_of(indent)
    rows, row, used, style = [], "", 0, ""
    for piece in _PIECE.findall(line):
        if piece.startswith("\x1b"):
            row, style = row + piece, "" if piece == _RESET else piece
            continue
        for part in [piece] if width_of(piece) <= (width - margin) // 2 else piece:
            size = width_of(part)
            if used + size > width and used > margin:
                rows.append(row + (_RESET if style else ""))
                row, used = indent + style, margin
            row, used = row + part, used + size
    return [*rows, row]


def flow(items: list[str], separator: str, width: int) -> list[str]:
    """Puts as many whole items on each row as fit."""
    rows: list[str] = []
    for item in items:
        if rows and width_of(rows[-1] + separator + item) <= width:
            rows[-1] += separator + item
        else:
            rows.append(item)
    return rows
