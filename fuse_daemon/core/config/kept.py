"""Keeps the user's config as parsed text, as importing the YAML library would delay a first task.

Only the parsing is kept. The values are validated afresh, so nothing here depends on the schema or
the environment. The copy lies in the daemon's private folder, and holds only what the file holds.
"""

import hashlib
import json
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec import Struct

from fuse_daemon.core.config.document import Document
from fuse_proto import __version__

_FORMAT = 1


class KeptConfig(Struct, frozen=True):
    """A line that names the content and the code that parsed it, then JSON."""

    file: Path
    first_line: bytes

    @classmethod
    def of(cls, fuse_home: Path, content: bytes) -> "KeptConfig":
        """Removes the copy of any other content, so that a deleted secret does not live on."""
        line = f"{_FORMAT} {__version__} {_parser_digest()} {hashlib.sha256(content).hexdigest()}\n"
        kept = cls(fuse_home / "run" / "config-parsed", line.encode())
        with suppress(OSError), kept.file.open("rb") as file:
            if file.readline() != kept.first_line:
                kept.file.unlink()
        return kept

    def read(self, path: Path) -> Document | None:
        with suppress(OSError, ValueError, TypeError), self.file.open("rb") as file:
            if file.readline() == self.first_line:
                data, lines = json.load(file)
                return Document(path, data, {tuple(key): line for key, line in lines})
        return None

    def write(self, document: Document) -> None:
        """Does nothing where no daemon has made the folder. Half a copy is read as none."""
        text = json.dumps([document.data, list(document.lines.items())])
        with suppress(OSError):
            self.file.unlink(missing_ok=True)
            with open(self.file, "xb", opener=lambda name, how: os.open(name, how, 0o600)) as file:
                file.write(self.first_line + text.encode())


@cache
def _parser_digest() -> str:
    return hashlib.sha256(Path(__file__).with_name("yaml_file.py").read_bytes()).hexdigest()
