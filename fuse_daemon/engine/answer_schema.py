"""`--output-schema`: checks a JSON Schema, and a final answer against it."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from fuse_daemon.core.errors import BadRequest

MAX_SCHEMA_BYTES = 64 << 10
_FENCED = re.compile(r"^```(?:json)?[ \t]*\r?\n(.*?)^```", re.DOTALL | re.MULTILINE | re.IGNORECASE)
_SHOWN_FAULTS = 8


class SchemaMismatch(Exception):
    pass


def schema_text(schema: dict[str, Any]) -> str:
    """The schema as it is stored, or BadRequest if no answer could be checked against it."""
    from jsonschema import SchemaError
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    text = json.dumps(schema, ensure_ascii=False)
    if len(text) > MAX_SCHEMA_BYTES:
        raise BadRequest(f"The output schema is over {MAX_SCHEMA_BYTES >> 10} KiB. Shorten it.")
    try:
        _dialect(schema).check_schema(schema)
        resource = DRAFT202012.detect(schema).create_resource(schema)
        for resolver, reference in _references(resource, Registry().resolver_with_root(resource)):
            try:
                target = resolver.lookup(reference).contents
            except Unresolvable:
                target = None
            if not isinstance(target, dict | bool):
                raise BadRequest(
                    f"The output schema's $ref {reference[:200]!r} leads nowhere. "
                    "fuse loads no other file or URL: put the definition under $defs."
                )
        # A schema that is nothing but a reference to itself fails on any value.
        _validator(schema).is_valid(None)
    except SchemaError as error:
        where = f"at {error.json_path}: {error.message[:300]}"
        raise BadRequest(f"The output schema is not a valid JSON Schema, {where}.") from None
    except RecursionError:
        raise BadRequest(
            "The output schema is circular or nested too deeply. Flatten it."
        ) from None
    return text


def instruction(schema: str) -> str:
    return (
        "[A program reads your final answer. Make it one JSON value that fits this JSON Schema, "
        f"with no other text: {schema}]"
    )


def conforming(answer: str, schema: str) -> str:
    """The answer's JSON alone, or SchemaMismatch with what is wrong."""
    fenced = _FENCED.findall(answer)
    validator = _validator(json.loads(schema))
    try:
        value = json.loads(fenced[0] if len(fenced) == 1 else answer)
        text = json.dumps(value, allow_nan=False)
        faults = list(islice(validator.iter_errors(value), _SHOWN_FAULTS))
    except (ValueError, RecursionError) as error:
        raise SchemaMismatch(f"it is not JSON ({error})") from None
    if faults:
        raise SchemaMismatch(
            "; ".join(f"{each.json_path}: {each.message[-300:]}" for each in faults)
        )
    return text


def _validator(schema: dict[str, Any]) -> Any:
    from jsonschema import validators
    from referencing import Registry

    exact = validators.extend(_dialect(schema), {"multipleOf": _multiple_of})
    # With a registry of its own, the validator fetches no URL.
    return exact(schema, registry=Registry())


def _multiple_of(validator: Any, step: float, value: Any, schema: Any) -> Iterator[Exception]:
    """In decimal: with the library's floats, 19.99 is no multiple of 0.01."""
    from fractions import Fraction

    from jsonschema import ValidationError

    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value} is not a multiple of {step}")


def _dialect(schema: dict[str, Any]) -> Any:
    from jsonschema import Draft202012Validator, validators

    if not isinstance(schema.get("$schema", ""), str):
        raise BadRequest("The output schema's $schema must be a string.")
    return validators.validator_for(schema, Draft202012Validator)


def _references(resource: Any, resolver: Any) -> Iterator[tuple[Any, str]]:
    for keyword in ("$ref", "$dynamicRef"):
        if isinstance(resource.contents, dict) and keyword in resource.contents:
            yield resolver, str(resource.contents[keyword])
    for inner in resource.subresources():
        yield from _references(inner, resolver.in_subresource(inner))
