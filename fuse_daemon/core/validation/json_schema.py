"""The JSON Schema of a tool's arguments. Every request carries it, so it leaves the limits out."""

from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from fuse_daemon.core.validation.convert import without_none
from fuse_daemon.core.validation.rules import REQUIRED

_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


def json_schema(kind: Any, description: str = "") -> dict[str, Any]:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return json_schema(parts[0], description)
    if origin in (Union, UnionType):
        return json_schema(without_none(kind), description)
    described = {"description": description} if description else {}
    if kind in _TYPES:
        return {"type": _TYPES[kind], **described}
    if origin is Literal:
        return {"type": "string", **described, "enum": list(parts)}
    if origin is list:
        return {"type": "array", **described, "items": json_schema(parts[0])}
    fields = {rules.alias or name: rules for name, rules in kind.model_fields.items()}
    required = [name for name, rules in fields.items() if rules.default is REQUIRED]
    return {
        "type": "object",
        **described,
        **({"required": required} if required else {}),
        "properties": {
            name: json_schema(r.annotation, r.description) for name, r in fields.items()
        },
    }
