"""Earlier messages, for the arrow keys and Ctrl+R."""

import contextlib
import json
import os
from collections.abc import Iterable

from prompt_toolkit.history import History

_MAX_BYTES = 512 * 1024
_MAX_MESSAGE_CHARACTERS = 16 * 1024


class MessageHistory(History):
    """The file gets a message as the daemon logged it, which is with known secrets redacted."""

    def __init__(self, home: str) -> None:
        super().__init__()
        self._path = os.path.join(home, "history.v1.jsonl")

    def load_history_strings(self) -> Iterable[str]:
        for line in reversed(self._lines()):
            with contextlib.suppress(ValueError):  # a line cut short by a crash
                _, message = json.loads(line)
                yield str(message)

    def store_string(self, string: str) -> None:
        """Writes nothing: text as it was typed may hold a secret."""

    def save(self, loop_id: str, message: str) -> None:
        if len(message) > _MAX_MESSAGE_CHARACTERS:
            return
        with contextlib.suppress(OSError), open(self._path, "ab", opener=_private) as file:
            if file.tell() > 2 * _MAX_BYTES:
                kept = self._lines()
                file.truncate(0)
                file.writelines(kept)
            file.write(json.dumps([loop_id, message]).encode() + b"\n")

    def forget(self, loop_id: str) -> None:
        with contextlib.suppress(FileNotFoundError), open(self._path, "r+b") as file:
            kept = [line for line in file if not line.startswith(f'["{loop_id}"'.encode())]
            file.seek(0)
            file.writelines(kept)
            file.truncate()

    def _lines(self) -> list[bytes]:
        try:
            with open(self._path, "rb") as file:
                start = file.seek(max(0, os.fstat(file.fileno()).st_size - _MAX_BYTES))
                return file.readlines()[1 if start else 0 :]
        except OSError:
            return []


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
