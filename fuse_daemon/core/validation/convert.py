"""Converts one value to the type that an annotation names.

A value that plainly fits is taken as it is. pydantic-core judges every other one, so the lenient
forms (`yes`, `1_000`) and the messages are pydantic's, and only they cost its import.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from fuse_daemon.core.validation.rules import (
    AfterValidator,
    BeforeValidator,
    Fault,
    FieldRules,
    SecretStr,
    ValidationError,
)

Context = Mapping[str, Any] | None
_LIMITS: dict[str, Callable[[Any, Any], bool]] = {
    "ge": operator.ge,
    "gt": operator.gt,
    "le": operator.le,
    "min_length": lambda value, limit: len(value) >= limit,
    "max_length": lambda value, limit: len(value) <= limit,
    # Left to pydantic-core: Python's `$` also matches before a last line break.
    "pattern": lambda value, limit: False,
}


def convert(kind: Any, value: Any, context: Context = None, limits: Mapping[str, Any] = {}) -> Any:
    """Raises ValidationError, with every fault."""
    if kind in (Any, object):
        return value
    if kind in (str, int, float, bool, bytes):
        return _scalar(kind, value, limits)
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _annotated(parts[0], parts[1:], value, context, limits)
    if origin in (Union, UnionType):
        return None if value is None else convert(without_none(kind), value, context, limits)
    if origin in (list, tuple):
        return origin(_items(origin, parts[0], value, context, limits))
    if origin is dict:
        return _entries(parts[0], parts[1], value, context)
    if origin is Literal:
        return _choice(parts, value)
    if issubclass(kind, Enum):
        return kind(_choice(tuple(member.value for member in kind), value))
    if kind is SecretStr:
        return value if isinstance(value, kind) else kind(_scalar(str, value, limits))
    if kind is Path:
        return Path(value if isinstance(value, kind) else _scalar(str, value, limits))
    return kind.model_validate(value, context=context)


def without_none(kind: Any) -> Any:
    """The only unions are those of one type with None."""
    (only,) = (part for part in get_args(kind) if part is not NoneType)
    return only


def call_validator(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except ValueError as error:
        raise refusal("value_error", f"Value error, {error}") from None


def refusal(kind: str, message: str) -> ValidationError:
    return ValidationError([Fault(type=kind, loc=(), msg=message)])


@contextmanager
def collecting(faults: list[Fault], *place: str | int) -> Iterator[None]:
    """Adds the faults of one part to those of the whole, and lets the other parts go on."""
    try:
        yield
    except ValidationError as error:
        faults += (fault | {"loc": (*place, *fault["loc"])} for fault in error.errors())


def _annotated(
    kind: Any, rules: tuple[Any, ...], value: Any, context: Context, limits: Mapping[str, Any]
) -> Any:
    for rule in reversed(rules):
        if isinstance(rule, BeforeValidator):
            value = call_validator(rule.function, value)
        elif isinstance(rule, FieldRules):
            limits = {**rule.limits, **limits}
    value = convert(kind, value, context, limits)
    for rule in rules:
        if isinstance(rule, AfterValidator):
            value = call_validator(rule.function, value, *[context] * rule.with_context)
    return value


def _items(
    origin: type, kind: Any, value: Any, context: Context, limits: Mapping[str, Any]
) -> list[Any]:
    if not isinstance(value, list | tuple) or not _within(limits, value):
        any_items = {"items_schema": [{"type": "any"}], "variadic_item_index": 0}
        schema = {"type": "list"} if origin is list else {"type": "tuple", **any_items}
        value = _judged({**schema, **limits}, value)
    items, faults = [], list[Fault]()
    for index, item in enumerate(value):
        with collecting(faults, index):
            items.append(convert(kind, item, context))
    if faults:
        raise ValidationError(faults)
    return items


def _entries(key_kind: Any, kind: Any, value: Any, context: Context) -> dict[Any, Any]:
    if not isinstance(value, dict):
        value = _judged({"type": "dict"}, value)
    if key_kind is kind is object:
        return dict(value)
    entries, faults = {}, list[Fault]()
    for key, item in value.items():
        name = key
        with collecting(faults, key, "[key]"):
            name = convert(key_kind, key, context)
        with collecting(faults, key):
            entries[name] = convert(kind, item, context)
    if faults:
        raise ValidationError(faults)
    return entries


def _choice(choices: tuple[str, ...], value: Any) -> Any:
    if isinstance(value, str) and value in choices:
        return value
    return _judged({"type": "literal", "expected": list(choices)}, value)


def _scalar(kind: type, given: Any, limits: Mapping[str, Any]) -> Any:
    value = given
    # In a config file, every value is text.
    if kind is bool and given in ("true", "false"):
        value = given == "true"
    elif kind in (int, float) and _is_short_number(given):
        value = kind(given)
    if type(value) is kind and _within(limits, value) and not _is_doubtful(value, limits):
        return value
    finite = {"allow_inf_nan": False} if kind is float else {}
    return _judged({"type": kind.__name__, **finite, **limits}, given)


def _is_short_number(given: Any) -> bool:
    return type(given) is str and len(given) < 16 and given.isascii() and given.isdigit()


def _is_doubtful(value: Any, limits: Mapping[str, Any]) -> bool:
    if type(value) is float:
        return not math.isfinite(value)
    # Text with a limit must hold no half of a surrogate pair.
    return type(value) is str and bool(limits) and not value.isascii()


def _within(limits: Mapping[str, Any], value: Any) -> bool:
    return all(_LIMITS[name](value, limit) for name, limit in limits.items())


def _judged(schema: Any, value: Any) -> Any:
    import pydantic_core

    try:
        return pydantic_core.SchemaValidator(schema).validate_python(value)
    except pydantic_core.ValidationError as error:
        faults = [Fault(type=e["type"], loc=(), msg=e["msg"]) for e in error.errors()]
        raise ValidationError(faults) from None
