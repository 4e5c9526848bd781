"""Colour and width for text that has already been made printable."""

import os
import time
from unicodedata import combining, east_asian_width

from fuse_proto.text import one_line

_COLOURS = {"red": "31", "green": "32", "yellow": "33", "magenta": "35", "cyan": "36"}
_WEIGHTS = {"bold": "1", "dim": "2", "italic": "3", "underline": "4"}


class Paint:
    """Styles text for one stream: not at all off a terminal, and with no colour under NO_COLOR."""

    def __init__(self, terminal: bool) -> None:
        self.terminal = terminal and os.environ.get("TERM") != "dumb"
        self.colour = self.terminal and not os.environ.get("NO_COLOR")
        self._codes = (_WEIGHTS if self.terminal else {}) | (_COLOURS if self.colour else {})

    def __call__(self, text: str, style: str) -> str:
        codes = ";".join(self._codes[name] for name in style.split() if name in self._codes)
        if not codes:
            return text
        return "\n".join(f"\x1b[{codes}m{line}\x1b[0m" if line else "" for line in text.split("\n"))


def cells(character: str) -> int:
    if character.isascii():
        return 1
    return 0 if combining(character) else 2 if east_asian_width(character) in "WF" else 1


def clip(line: str, width: int) -> str:
    used = 0
    for index, character in enumerate(line):
        used += cells(character)
        if used > width - 1 and (used > width or index < len(line) - 1):
            return line[:index] + "…"
    return line


def clip_start(line: str, width: int) -> str:
    return clip(line[::-1], width)[::-1]


def short_path(path: str) -> str:
    home = os.path.expanduser("~")
    inside = path == home or path.startswith(home + "/")
    return one_line("~" + path[len(home) :] if inside else path)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def age(moment: str) -> str:
    from datetime import datetime  # A one-shot task never needs it.

    seconds = time.time() - datetime.fromisoformat(moment).timestamp()
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{int(seconds // length)}{unit} ago"
    return "just now"
