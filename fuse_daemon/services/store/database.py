"""What SQLite and PostgreSQL each provide, so that the statements above them are written once."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Row = tuple[Any, ...]
_ESCAPED = "\x01"
_ENCODER = json.JSONEncoder(separators=(",", ":"))


class Session(ABC):
    """One connection, lent to a function that does not await. Placeholders are `?`."""

    def __init__(self) -> None:
        # In a write: the database's clock, and the loops to announce to the other instances.
        self.now = 0.0
        self.changed: set[str] = set()

    def rows(self, sql: str, *values: object) -> list[Row]:
        found = self._execute(sql, [escape(value) for value in values])
        return [tuple(map(unescape, row)) for row in found]

    @abstractmethod
    def _execute(self, sql: str, values: Sequence[object]) -> list[Row]: ...

    @abstractmethod
    def exclude_other_writers(self) -> None:
        """Makes other callers of this method wait until this transaction ends."""


class Database(Protocol):
    instance: str
    # SQL for the database's clock, in seconds.
    clock: str
    # Whether other machines may write to it.
    shared: bool
    # Tells this database from any other that the same home is used with.
    name: str

    async def open(self) -> None: ...

    def close(self) -> None: ...

    async def write(self, work: Callable[[Session], T], *, slow: bool = False) -> T:
        """Commits once and returns, or raises. `work` may run again after a rollback.

        `slow` work is kept off the event loop.
        """

    async def query(self, sql: str, *values: object) -> list[Row]:
        """Runs a quick lookup by key."""

    async def scan(self, work: Callable[[Session], T]) -> T:
        """Runs a read that may take long, in a thread."""

    def flush(self) -> None:
        """Blocks until what is committed would survive a power cut."""

    def is_alive(self, instance: str) -> bool:
        """False only if the instance is known to have ended."""

    async def watch(self, changed: Callable[[str | None], None]) -> None: ...


def encode(data: object) -> str:
    return _ENCODER.encode(data)


def placeholders(count: int) -> str:
    return ", ".join("?" * count)


def escape(value: object) -> object:
    """Escapes text with a lone surrogate or a NUL, which a database would refuse."""
    if not isinstance(value, str):
        return value
    plain = (value.isascii() or value.isprintable()) and "\0" not in value
    return value if plain and not value.startswith(_ESCAPED) else _ESCAPED + json.dumps(value)


def unescape(value: object) -> object:
    if isinstance(value, str) and value.startswith(_ESCAPED):
        # A damaged value is passed on, for its reader to report.
        with suppress(ValueError):
            return json.loads(value[1:])
    return value
