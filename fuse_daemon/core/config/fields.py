"""The base of every config section, and the value types that sections share.

A validator's ValueError is shown to the user after the file, line and key. It says what to write,
and never repeats the value, which may be a secret.
"""

import re
from collections.abc import Callable, Mapping
from typing import Annotated
from urllib.parse import urlsplit

from fuse_daemon.core.validation import AfterValidator, BeforeValidator, Field, Validated
from fuse_policy.patterns import validate_host_pattern, validate_pattern
from fuse_policy.restrictions import validate_restriction

MAX_PATTERN = 1000
_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_DURATION_PART = r"(\d+(?:\.\d*)?|\.\d+)(h|ms|m|s|us|µs|ns)"


class Section(Validated):
    """A block of keys."""


def parse_duration(text: str) -> float:
    """Seconds, from Go's notation."""
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError("write a duration with a unit, such as 30s, 5m or 1m30s")
    return sum(float(n) * _UNIT_SECONDS[unit] for n, unit in re.findall(_DURATION_PART, text))


def _seconds(value: object) -> object:
    return parse_duration(value.lower()) if isinstance(value, str) else value


def _lower_case(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _http_url(text: str) -> str:
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError("write a full URL that starts with http:// or https://")
    return text


def _host_port(text: str) -> str:
    found = re.fullmatch(r"(?:\[[0-9A-Fa-f:.]+\]|[^\s:/]*):([0-9]{1,5})", text)
    if not found or int(found[1]) > 65535:
        raise ValueError("write host:port, such as 127.0.0.1:8080")
    return text


def _variable_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        raise ValueError("write the name of an environment variable, not its value")
    return text


def expand_home(text: str, home: str) -> str:
    return home.rstrip("/") + text[1:] if text == "~" or text.startswith("~/") else text


def _absolute(text: str, context: Mapping[str, str] | None) -> str:
    # The home is the client's, which the loader passes in: the daemon's may differ.
    text = expand_home(text, context["home"]) if context else text
    if not text.startswith("/") or "\0" in text:
        raise ValueError("write an absolute path, or one that starts with ~/")
    return text.rstrip("/") or "/"


def _visible(text: str) -> str:
    # A rule pasted from a web page would look right, and never match.
    if hidden := next((c for c in text.strip(" \n") if not c.isprintable()), None):
        raise ValueError(f"it holds the invisible character U+{ord(hidden):04X}; type it again")
    return text


def _kept_as_written(check: Callable[[str], object]) -> AfterValidator:
    def validate(text: str) -> str:
        if len(text) > MAX_PATTERN:
            raise ValueError(f"shorten it to {MAX_PATTERN} characters")
        check(text)
        return text

    return AfterValidator(validate)


def _project_key(text: str) -> None:
    if not expand_home(text, "/home").startswith("/"):
        raise ValueError("write an absolute path, or one that starts with ~/")


AnyCase = BeforeValidator(_lower_case)
Duration = Annotated[float, BeforeValidator(_seconds), Field(gt=0)]
Port = Annotated[int, Field(ge=1, le=65535)]
Url = Annotated[str, AfterValidator(_http_url)]
HostPort = Annotated[str, AfterValidator(_host_port)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
AbsolutePath = Annotated[str, AfterValidator(_absolute, with_context=True)]
ProjectKey = Annotated[str, _kept_as_written(_project_key)]
Glob = Annotated[str, AfterValidator(_visible)]
ToolPattern = Annotated[Glob, _kept_as_written(validate_pattern)]
Restriction = Annotated[Glob, _kept_as_written(validate_restriction)]
HostPattern = Annotated[str, _kept_as_written(validate_host_pattern)]
