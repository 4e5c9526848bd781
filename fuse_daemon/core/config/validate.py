"""Checks a document against the schema, and explains each error."""

import re
from collections.abc import Iterator
from typing import Any, get_args, get_origin

from fuse_daemon.core.config.document import Document, KeyPath, key_name
from fuse_daemon.core.config.fields import Section, ToolPattern
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.config.sections.models import ModelAlias, Models
from fuse_daemon.core.validation import Fault, ValidationError
from fuse_policy.patterns import validate_pattern

MAX_WARNINGS = 20
_UNBUILT = re.compile(r"workflows|pipeline|context|throughput\.(providers|\w+_per_\w+)")
NO_DOTS = "In place of a dot, end the key with a colon and indent the next part under it."
_BLOCK = "write indented lines of `key: value` under it, with a space after each colon"
_NUMBER = "write a whole number, in digits alone"
_FIXES = {
    "missing": "add this key, with a value",
    "model_type": _BLOCK,
    "dict_type": _BLOCK,
    "tuple_type": "write a list, such as [a, b]",
    "string_type": "write one piece of text, in quotes if it contains `: ` or starts with { or [",
    "bool_type": "write true or false",
    "bool_parsing": "write true or false",
    "int_type": _NUMBER,
    "int_parsing": _NUMBER,
    "float_parsing": "write a number, such as 0.5",
}


def validate(document: Document, data: dict[str, Any], home: str) -> Config:
    try:
        return Config.model_validate(data, context={"home": home})
    except ValidationError as error:
        fault = error.errors()[0]
        key = tuple(part for part in fault["loc"] if part != "[key]")
        raise document.error(key, _fix(fault)) from None


def _fix(fault: Fault) -> str:
    plain = fault["msg"].removeprefix("Value error, ").replace("Input should be", "it must be")
    return _FIXES.get(fault["type"], plain)


def known_part(document: Document) -> tuple[dict[str, Any], list[str]]:
    """The document's known keys in their proper case, and a warning for each of the others."""
    unknown: list[KeyPath] = []

    def keep(value: Any, kind: Any, key: KeyPath) -> Any:
        if get_origin(kind) is tuple and isinstance(value, list):
            return [keep(item, get_args(kind)[0], (*key, i)) for i, item in enumerate(value)]
        if kind is ToolPattern and isinstance(value, str) and _names_no_tool(value):
            unknown.append(key)
        if not isinstance(value, dict):
            return value
        if get_origin(kind) is dict:
            return {name: keep(sub, get_args(kind)[1], (*key, name)) for name, sub in value.items()}
        if not _is_section(kind):
            return value
        kept = {}
        for name, sub in value.items():
            if field := kind.model_fields.get(name.lower()):
                if name.lower() in kept:
                    raise document.error((*key, name), "it is set twice. Keep one")
                kept[name.lower()] = keep(sub, field.annotation, (*key, name.lower()))
            elif kind is Models and isinstance(sub, dict):
                kept[name] = keep(sub, ModelAlias, (*key, name))
            else:
                unknown.append((*key, name))
        return kept

    data = keep(document.data, Config, ())
    warnings = [_warning(document, key) for key in unknown[:MAX_WARNINGS]]
    if len(unknown) > MAX_WARNINGS:
        warnings.append(f"{document.path}: {len(unknown) - MAX_WARNINGS} more unknown keys.")
    return data, warnings


def schema_keys(kind: Any = Config, key: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Every key and block. `*` stands for a list's index or a name that the user chooses."""
    if get_origin(kind) in (tuple, dict):
        for item in filter(_is_section, get_args(kind)):
            yield from schema_keys(item, (*key, "*"))
    elif _is_section(kind):
        for name, field in kind.model_fields.items():
            yield (*key, name)
            yield from schema_keys(field.annotation, (*key, name))
        if kind is Models:
            yield from schema_keys(ModelAlias, (*key, "*"))


def _is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Section)


def _names_no_tool(pattern: str) -> bool:
    """Whether the pattern's tool is unknown. The Go tool has tools that fuse lacks."""
    try:
        validate_pattern(pattern if ":" in pattern else f"{pattern}:*")
    except ValueError:
        return True
    return False


def _warning(document: Document, key: KeyPath) -> str:
    start = f"{document.source(key)}: `{key_name(key)}`"
    if isinstance(key[-1], int):
        return f"{start} names no tool, and matches nothing. For a program, write `bash:NAME`."
    if _UNBUILT.fullmatch(key_name(key)):
        return f"{start} belongs to a feature of the Go tool that fuse lacks, and is ignored."
    hint = NO_DOTS if "." in key[-1] else f"Did you mean `{key_name(_nearest(key))}`?"
    if key[:-1] == ("models",):
        hint += " An alias is a block with an `id`."
    return f"{start} is an unknown key, and is ignored. {hint}"


def _nearest(key: KeyPath) -> KeyPath:
    """Suggests a key: a near spelling in this block, the same name in another, or the closest."""
    from difflib import get_close_matches

    parent, name = key[:-1], str(key[-1])[:80].lower()
    known = sorted(schema_keys(), key=len)
    siblings = [
        other[-1]
        for other in known
        if len(other) == len(key)
        and all(a in (b, "*") for a, b in zip(other[:-1], parent, strict=True))
    ]
    elsewhere = [other for other in known if name == other[-1]]
    if elsewhere and not get_close_matches(name, siblings, cutoff=0.85):
        return elsewhere[0]
    return (*parent, get_close_matches(name, siblings, n=1, cutoff=0)[0])
