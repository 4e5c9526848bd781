"""A running command's output as printable lines."""

from fuse_client.daemon.wire import Json
from fuse_client.display.calls import text_lines
from fuse_proto.tools import traits_of

_MAX_OPEN_LINE = 2000
_LAST_LINES = 5


class OutputLines:
    def __init__(self) -> None:
        self._open = ""
        self._recent: list[str] = []

    @property
    def open_line(self) -> str:
        """The line that has no end yet, such as a question or a progress bar."""
        return _shown(self._open)

    @property
    def last_lines(self) -> list[str]:
        return [*self._recent, *filter(None, [self.open_line])][-_LAST_LINES:]

    def add(self, text: str) -> list[str]:
        """Returns the lines that the text completes."""
        *lines, rest = (self._open + text).split("\n")
        self._open = rest[-_MAX_OPEN_LINE:]
        lines = [_shown(line) for line in lines]
        self._recent = (self._recent + lines)[-_LAST_LINES:]
        return lines


def result_lines(result: Json) -> list[str]:
    if not traits_of(result["name"]).runs:
        return text_lines(result["result"])
    return [_shown(line) for line in result["result"].rstrip("\n").split("\n")]


def _shown(line: str) -> str:
    """A progress bar draws over itself after each carriage return."""
    return text_lines(line.rstrip("\r").rpartition("\r")[2])[0]
