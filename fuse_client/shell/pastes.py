"""Keeps long pastes and images out of the input box, and tells a paste from typing."""

import os
import re
import select
import shlex

from prompt_toolkit.key_binding import KeyPress, KeyPressEvent
from prompt_toolkit.keys import Keys

from fuse_client.daemon.wire import Json
from fuse_client.display.style import count
from fuse_client.shell.commands import BUILT_IN

_LONG_LINES, _LONG_CHARACTERS = 10, 1000
_PLACEHOLDER = re.compile(r"\[Pasted text #\d+, [\d,]+ \w+\]")
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")
# Far less than lies between two keys of a typist.
_BURST_SECONDS = 0.005
_TEXT_KEYS: dict[str, str] = {Keys.ControlM: "\r", Keys.ControlJ: "\n", Keys.ControlI: "\t"}


class Pastes:
    """They last as long as the shell, as a recalled message still holds its placeholders."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._images: dict[str, Json] = {}

    def shown(self, pasted: str) -> str:
        """What goes into the input box."""
        text = pasted.replace("\r\n", "\n").replace("\r", "\n")
        if paths := _dropped(text):
            is_image = {path: path.lower().endswith(_IMAGE_SUFFIXES) for path in paths}
            return "".join(
                self.add_image({"image": p}) if is_image[p] else f'@"{p}" ' for p in paths
            )
        lines = len(text.splitlines())
        if lines <= _LONG_LINES and len(text) <= _LONG_CHARACTERS:
            return text
        size = count(lines, "line") if lines > 1 else count(len(text), "character")
        placeholder = f"[Pasted text #{len(self._texts) + 1}, {size}]"
        self._texts[placeholder] = text
        return placeholder

    def add_image(self, attachment: Json) -> str:
        self._images[placeholder := f"[Image #{len(self._images) + 1}]"] = attachment
        return f"{placeholder} "

    def images_in(self, draft: str) -> list[Json]:
        return [image for placeholder, image in self._images.items() if placeholder in draft]

    def expand(self, draft: str) -> str:
        return _PLACEHOLDER.sub(lambda found: self._texts.get(found[0], found[0]), draft)


def _dropped(text: str) -> list[str]:
    """A terminal pastes the path of a dropped file: bare, quoted for a shell, or as a URL."""
    from urllib.parse import unquote

    if len(text) > 4 * _LONG_CHARACTERS:
        return []
    try:
        words = [text.strip()] if os.path.isfile(text.strip()) else shlex.split(text)
    except ValueError:
        return []
    paths = [unquote(word[7:]) if word.startswith("file://") else word for word in words]
    media = (p for p in paths if p.lower().endswith((*_IMAGE_SUFFIXES, ".pdf")))
    return paths if paths == [p for p in media if os.path.isabs(p) and os.path.isfile(p)] else []


def take_burst(event: KeyPressEvent) -> str:
    """The text that came in one burst with this Enter, as a paste without brackets does."""
    waiting = event.key_processor.input_queue
    taken: list[KeyPress] = []
    while True:
        # A burst's next key is there already. Only a long one comes in several pieces.
        patience = _BURST_SECONDS if taken else 0
        if not waiting and select.select([event.app.input.fileno()], [], [], patience)[0]:
            waiting.extend(event.app.input.read_keys())
        if not waiting or (isinstance(key := waiting[0].key, Keys) and key not in _TEXT_KEYS):
            break
        taken.append(waiting.popleft())
    text = "".join(_TEXT_KEYS.get(press.key, press.data) for press in taken)
    if re.split(r"\s", text, maxsplit=1)[0].lower() in BUILT_IN:
        # A command that was typed ahead while the shell was busy.
        waiting.extendleft(reversed(taken))
        return ""
    return text
