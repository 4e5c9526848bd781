"""A server's log: what it wrote to stderr, and how its connections began and ended."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fuse_daemon.core.private_files import make_private
from fuse_proto.text import one_line

_MAX_FILE = 1 << 20
_MAX_LINE = 2000
_NAMES = ("log.1", "log")


class ServerLog:
    def __init__(self, folder: Path, clean: Callable[[str], str]) -> None:
        self._older, self._path = (folder / name for name in _NAMES)
        self._clean = clean

    def write(self, source: str, text: str) -> None:
        start = f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {source}: "
        # Cleaned before it is cut, or half of a secret would stay.
        lines = (one_line(line[:_MAX_LINE]) for line in self._clean(text).splitlines())
        # A full disk must not cost the server its tools.
        with suppress(OSError):
            make_private(self._path.parent)
            self._path.touch(0o600)
            if self._path.stat().st_size > _MAX_FILE:
                self._path.replace(self._older)
                self._path.touch(0o600)
            with self._path.open("a", encoding="utf-8") as file:
                file.write("".join(f"{start}{line}\n" for line in lines))


def read_log(folder: Path) -> list[str]:
    paths = (folder / name for name in _NAMES)
    texts = (path.read_text("utf-8", "replace") for path in paths if path.exists())
    return [line for text in texts for line in text.splitlines()]
