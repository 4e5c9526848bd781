"""The credentials that fuse knows, and their removal from whatever is stored or sent to a model."""

import re
from collections.abc import Iterable, Mapping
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

T = TypeVar("T")


def environment_secrets(environment: Mapping[str, str]) -> list[str]:
    return [value for value in credentials_in(environment) if not _PLAIN_WORD.fullmatch(value)]


def credentials_in(environment: Mapping[str, str]) -> list[str]:
    found = []
    for name, value in environment.items():
        # Variables such as SSH_KEY_FILE name a secret without holding one.
        if _SECRET_NAME.search(name) and not value.startswith(("/", "~", "http://", "https://")):
            found.append(value)
        found += [in_url or in_dsn for in_url, in_dsn in _URL_PASSWORD.findall(value)]
    return found


class Secrets:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self._values: list[str] = []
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
        """A copy of a string or JSON value without secrets."""
        return cast(T, self._redact(data)) if self._values else data

    def _redact(self, data: Any) -> Any:
        if isinstance(data, str):
            for value in self._values:
                data = data.replace(value, REDACTED)
            return data
        if isinstance(data, dict):
            return {key: self._redact(value) for key, value in data.items()}
        if isinstance(data, list | tuple):
            return [self._redact(item) for item in data]
        return data
