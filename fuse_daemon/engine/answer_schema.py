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
                resolver.lookup(reference)
            except Unresolvable:
                raise BadRequest(
                    f"The output schema's $ref {reference[:200]!r} leads nowhere. "
                    "fuse loads no other file or URL: put the definition under $defs."
                ) from None
    except SchemaError as error:
        where = f"at {error.json_path}: {error.message[:300]}"
        raise BadRequest(f"The output schema is not a valid JSON Schema, {where}.") from None
    except RecursionError:
        raise BadRequest("The output schema is nested too deeply. Flatten it.") from None
    return text


def instruction(schema: str) -> str:
    return (
        "[A program reads your final answer. Make it one JSON value that fits this JSON Schema, "
        f"with no other text: {schema}]"
    )


def conforming(answer: str, schema: str) -> str:
    """The answer's JSON alone, or SchemaMismatch with what is wrong."""
    from referencing import Registry

    fenced = _FENCED.findall(answer)
    parsed = json.loads(schema)
    # With a registry of its own, the validator fetches no URL.
    validator = _dialect(parsed)(parsed, registry=Registry())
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


def _dialect(schema: dict[str, Any]) -> Any:
    from jsonschema import Draft202012Validator, validators

    if not isinstance(schema.get("$schema", ""), str):
        raise BadRequest("The output schema's $schema must be a string.")
    return validators.validator_for(schema, Draft202012Validator)


def _references(resource: Any, resolver: Any) -> Iterator[tuple[Any, str]]:
    if isinstance(resource.contents, dict) and "$ref" in resource.contents:
        yield resolver, str(resource.contents["$ref"])
    for inner in resource.subresources():
        yield from _references(inner, resolver.in_subresource(inner))
