"""A config file as text, lists and maps, with the line of each value."""

import errno
import os
import stat
from pathlib import Path
from typing import Any

from msgspec import Struct

from fuse_daemon.core.errors import FuseError
from fuse_proto.text import one_line

KeyPath = tuple[str | int, ...]

MAX_DEPTH = 32


class ConfigError(FuseError):
    def __init__(self, message: str) -> None:
        super().__init__(one_line(message))


def key_name(key: KeyPath) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part[:80]}" for part in key)
    return one_line("".join(parts).removeprefix("."))


class Document(Struct, frozen=True):
    path: Path
    data: dict[str, Any]
    lines: dict[KeyPath, int]

    def get(self, key: KeyPath) -> Any:
        value: Any = self.data
        try:
            for part in key:
                value = value[part]
        except LookupError:
            return None
        return value

    def source(self, key: KeyPath) -> str:
        """`file:line` of the key, or of its nearest parent that the file has."""
        key = _folded(key)
        while key and key not in self.lines:
            key = key[:-1]
        return f"{self.path}:{self.lines.get(key, 1)}"

    def error(self, key: KeyPath, fix: str) -> ConfigError:
        stop = "" if fix.endswith((".", "?")) else "."
        return ConfigError(f"{self.source(key)}: {key_name(key)}: {fix}{stop}")


def read_file(path: Path, max_bytes: int, *, follow_link: bool) -> bytes | None:
    """None if there is no such file. Never waits on a FIFO."""
    flags = os.O_NONBLOCK | os.O_NOCTTY | (0 if follow_link else os.O_NOFOLLOW)
    try:
        with open(path, "rb", opener=lambda name, mode: os.open(name, mode | flags)) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise ConfigError(f"{path} is not a regular file. Replace it or delete it.")
            if status.st_size > max_bytes:
                raise ConfigError(f"{path} is larger than {max_bytes >> 10} KiB. Shorten it.")
            return file.read(status.st_size)
    except (FileNotFoundError, NotADirectoryError):
        if path.is_symlink():
            raise ConfigError(f"{path} is a broken link. Repair it or delete it.") from None
        return None
    except OSError as error:
        cause = "It is a symbolic link" if error.errno == errno.ELOOP else error.strerror
        raise ConfigError(f"Cannot read {path}: {cause}. Make it a readable file.") from None


def _folded(key: KeyPath) -> KeyPath:
    return tuple(part.lower() if isinstance(part, str) else part for part in key)
