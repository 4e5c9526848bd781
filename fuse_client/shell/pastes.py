"""Keeps long pastes out of the input box, and tells a paste from typing."""

import re
import select

from prompt_toolkit.key_binding import KeyPressEvent
from prompt_toolkit.keys import Keys

from fuse_client.display.style import count

_LONG_LINES, _LONG_CHARACTERS = 10, 1000
_PLACEHOLDER = re.compile(r"\[Pasted text #\d+, [\d,]+ \w+\]")
# Far less than lies between two keys of a typist.
_BURST_SECONDS = 0.005
_TEXT_KEYS: dict[str, str] = {Keys.ControlM: "\r", Keys.ControlJ: "\n", Keys.ControlI: "\t"}


class Pastes:
    """They last as long as the shell, as a recalled message still holds its placeholders."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    def shown(self, pasted: str) -> str:
        """What goes into the input box."""
        text = pasted.replace("\r\n", "\n").replace("\r", "\n")
        lines = len(text.splitlines())
        if lines <= _LONG_LINES and len(text) <= _LONG_CHARACTERS:
            return text
        size = count(lines, "line") if lines > 1 else count(len(text), "character")
        placeholder = f"[Pasted text #{len(self._texts) + 1}, {size}]"
        self._texts[placeholder] = text
        return placeholder

    def expand(self, draft: str) -> str:
        return _PLACEHOLDER.sub(lambda found: self._texts.get(found[0], found[0]), draft)


def take_burst(event: KeyPressEvent) -> str:
    """The text that came in one burst with this Enter, as a paste without brackets does."""
    waiting = event.key_processor.input_queue
    parts: list[str] = []
    while True:
        if not waiting and select.select([event.app.input.fileno()], [], [], _BURST_SECONDS)[0]:
            waiting.extend(event.app.input.read_keys())
        key = waiting[0].key if waiting else None
        if key is None or (isinstance(key, Keys) and key not in _TEXT_KEYS):
            return "".join(parts)
        parts.append(_TEXT_KEYS.get(key, waiting.popleft().data))
