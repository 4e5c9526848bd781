"""The credentials that fuse knows, and their removal from whatever is stored or sent to a model."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast
from urllib.parse import quote, unquote

REDACTED = "[redacted]"
# A shorter value would match ordinary words, and corrupt the files that the model reads.
_MIN_LENGTH = 8
_SECRET_NAME = re.compile(
    r"(?:^|_)(?:API_?KEY|KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|PAT)(?:_|$)|PGPASSWORD", re.I
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@|\bpassword=(\S+)")
# Stand-ins such as POSTGRES_PASSWORD=postgres, whose removal would garble ordinary files.
_PLAIN_WORD = re.compile("[a-z]{,11}")
# Names that speak of a key or token without holding one, such as SORT_KEY and TOKEN_TYPE.
_DESCRIBING_NAME = re.compile(
    r"(?:^|_)(?:SORT|ORDER|GROUP|PARTITION|SHARD|RANGE|PRIMARY|FOREIGN|INDEX|CACHE|ROUTING)_KEY$"
    r"|_(?:NAME|FIELD|COLUMN|HEADER|PREFIX|TYPE|FORMAT|ALGORITHM|FILE|PATH|DIR)$",
    re.I,
)
# Such as created_at, createdAt or X-Api-Key. Azure calls a real key PRIMARY_KEY, so both must fit.
_WORDS = re.compile(r"(?:[Xx]-)?(?:[A-Za-z][a-z]{1,14}+[-_./:]?){1,4}")

T = TypeVar("T")


def environment_secrets(environment: Mapping[str, str]) -> list[str]:
    return [value for value in credentials_in(environment) if not _PLAIN_WORD.fullmatch(value)]


def credentials_in(environment: Mapping[str, str]) -> list[str]:
    found = []
    for name, value in environment.items():
        # Variables such as SSH_KEY_FILE name a secret without holding one.
        is_address = value.startswith(("/", "~", "http://", "https://"))
        is_label = _DESCRIBING_NAME.search(name) and _WORDS.fullmatch(value)
        if _SECRET_NAME.search(name) and not is_address and not is_label:
            found.append(value)
        found += [in_url or in_dsn for in_url, in_dsn in _URL_PASSWORD.findall(value)]
    return found


class Secrets:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self._values: list[str] = []
        # Whether a model may have seen the marker in a secret's place.
        self.marker_in_use = False
        for value in values:
            self.add(value)

    def add(self, value: str) -> None:
        if len(value) >= _MIN_LENGTH:
            forms = {*self._values, value, quote(value, safe="", errors="surrogatepass")}
            # Longest first, so that a secret inside another leaves no remainder.
            self._values = sorted(forms, key=len, reverse=True)

    def values(self) -> tuple[str, ...]:
        return tuple(self._values)

    def found_in(self, text: str) -> bool:
        decoded = unquote(text)
        return any(value in text or value in decoded for value in self._values)

    def safe_length(self, text: str) -> int:
        """How much of a stream can go out now: its end may be the start of a secret."""
        safe = len(text)
        for value in self._values:
            start = text.find(value[0], max(0, len(text) - len(value)))
            while start >= 0 and not value.startswith(text[start:]):
                start = text.find(value[0], start + 1)
            if start >= 0:
                safe = min(safe, start)
        return safe

    def redact(self, data: T) -> T:
        """A copy of a string or JSON value without secrets, in its keys too."""
        return map_text(data, self._redact_text) if self._values else data

    def _redact_text(self, text: str) -> str:
        for value in self._values:
            if value in text:
                text, self.marker_in_use = text.replace(value, REDACTED), True
        return text


def map_text(data: T, change: Callable[[str], str], *, keys: bool = True) -> T:
    """A copy of a string or JSON value with each text changed.

    Pass `keys=False` where the keys are fuse's own field names.
    """
    if isinstance(data, str):
        return cast(T, change(data))
    if isinstance(data, dict):
        copy: dict[Any, Any] = {}
        for key, value in data.items():
            shown = map_text(key, change) if keys else key
            # Two keys that become the same each keep their entry.
            unique = f"{shown} {len(copy)}" if shown in copy else shown
            copy[unique] = map_text(value, change, keys=keys)
        return cast(T, copy)
    if isinstance(data, list | tuple):
        return cast(T, [map_text(item, change, keys=keys) for item in data])
    return data
