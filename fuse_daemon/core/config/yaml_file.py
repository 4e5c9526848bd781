"""Reads a YAML file into text, lists and maps, with the line of each value.

Scalars stay text, and the schema gives them their types: so `mode: off` is "off" and a token of
digits keeps its zeros. Empty values are dropped. Only under `extra_body`, which has no schema, do
values get JSON's types. Size, depth and alias expansion are bounded, because a repository can
plant the file.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from fuse_daemon.core.config.document import MAX_DEPTH, ConfigError, Document, KeyPath, key_name

_NULLS = ("", "~", "null", "Null", "NULL")
_RAW_KEY = "extra_body"
# What a value counts for beside its characters, so that many empty ones exhaust the budget too.
_VALUE_WEIGHT = 16
# Web pages put these where spaces seem to be, and YAML takes them for letters.
_NO_BREAK_SPACE = re.compile(rb"^ *(?:[\w-]+:|-)?\xc2\xa0", re.MULTILINE)
_CODE_FENCE = re.compile(rb"^```", re.MULTILINE)
_QUOTE = "Put quotes around a value that starts with * & ! { [ % @ or contains `: `"


def parse(path: Path, content: bytes, max_bytes: int) -> Document:
    if found := _NO_BREAK_SPACE.search(content):
        raise _error_at(path, found, "a no-break space. Type plain spaces in this line")
    builder = _ValueBuilder(path, yaml.parse(content, Loader=yaml.CBaseLoader), 2 * max_bytes)
    try:
        return Document(path, builder.document(), builder.lines)
    except yaml.MarkedYAMLError as error:
        if found := _CODE_FENCE.search(content):
            raise _error_at(path, found, "a Markdown fence. Remove the lines of ```") from None
        # An unclosed quote or bracket is noticed far from where it opens.
        opened = any(word in (error.context or "") for word in ("flow", "quoted", "simple key"))
        mark = error.context_mark if opened else error.problem_mark
        raise ConfigError(
            f"{path}:{mark.line + 1 if mark else 1}: not valid YAML ({error.problem}). "
            f"Indent with spaces, and close each quote and bracket. {_QUOTE}."
        ) from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise ConfigError(f"{path}:{line}: {error.reason}. Save it as UTF-8 text.") from None


def _error_at(path: Path, found: re.Match[bytes], fix: str) -> ConfigError:
    line = found.string.count(b"\n", 0, found.start()) + 1
    return ConfigError(f"{path}:{line}: {fix}.")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _as_json(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text.lower())
    return text


class _ValueBuilder:
    """Works on the event stream, as libyaml's own composer overflows the stack on deep input."""

    def __init__(self, path: Path, events: Iterator[Any], budget: int) -> None:
        self.lines: dict[KeyPath, int] = {}
        self._path, self._events, self._budget = path, events, budget
        self._anchors: dict[str, tuple[Any, int]] = {}

    def document(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._value(event, ())):
                if not isinstance(value, dict):
                    raise self._error(event, "expected lines of `key: value`")
                if found:
                    raise self._error(event, "a second document starts here. Remove the `---`")
                found = value
        return found

    def _value(self, event: Any, key: KeyPath) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, f"this alias has no anchor. {_QUOTE}")
            value, weight = self._anchors[event.anchor]
            self._spend(event, weight)
            return value
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
            raise self._error(event, f"YAML tags are not supported. {_QUOTE}")
        if len(key) > MAX_DEPTH:
            raise self._error(event, f"nested more than {MAX_DEPTH} levels deep. Flatten it")
        before = self._budget
        self._spend(event, _VALUE_WEIGHT + len(getattr(event, "value", "")))
        if isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in _NULLS else event.value
            if _RAW_KEY in key[:-1] and value and not event.style:
                value = _as_json(value)
        else:
            value = (
                self._list(key) if isinstance(event, yaml.SequenceStartEvent) else self._map(key)
            )
        if event.anchor:
            self._anchors[event.anchor] = value, before - self._budget
        return value

    def _list(self, key: KeyPath) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            self.lines[*key, len(items)] = _line(event)
            if (item := self._value(event, (*key, len(items)))) is not None:
                items.append(item)
        return items

    def _map(self, key: KeyPath) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, f"a key must be plain text. {_QUOTE}")
            name = self._value(event, key) or event.value
            if name in fields:
                raise self._error(event, f"{key_name((*key, name))} is set twice. Keep one")
            self.lines[*key, name.lower()] = _line(event)
            fields[name] = self._value(next(self._events), (*key, name.lower()))
        merged = fields.pop("<<", [])
        for inherited in merged if isinstance(merged, list) else [merged]:
            if not isinstance(inherited, dict):
                raise self._error(event, "`<<` takes an alias of a block of keys")
            fields = inherited | fields
        if _RAW_KEY in key:
            return fields
        return {name: value for name, value in fields.items() if value not in (None, "")}

    def _spend(self, event: Any, weight: int) -> None:
        self._budget -= weight
        if self._budget < 0:
            raise self._error(event, "too many values, with the aliases written out. Shorten it")

    def _error(self, event: Any, fix: str) -> ConfigError:
        return ConfigError(f"{self._path}:{_line(event)}: {fix}.")
