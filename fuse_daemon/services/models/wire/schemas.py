"""Adapts a tool's JSON Schema to what every provider accepts."""

from typing import Any

from fuse_daemon.core.events import Json
from fuse_daemon.services.models.wire.names import ArgumentNames

_COMBINERS = ("allOf", "oneOf", "anyOf")
# Anthropic and OpenAI refuse these at the top of a schema.
_NOT_AT_THE_TOP = (*_COMBINERS, "$ref", "not", "enum", "const")
_ONE_SCHEMA = ("items", "additionalProperties", "not", "if", "then", "else", "contains")
_SCHEMA_LISTS = (*_COMBINERS, "prefixItems")
_SCHEMA_MAPS = ("$defs", "definitions", "patternProperties")
_MAX_MERGED_PARTS = 1000


class UnusableSchema(Exception):
    pass


def adapt_schema(schema: Json, names: ArgumentNames) -> tuple[Json, list[str]]:
    """The schema to send, and what was changed that the user may want to know."""
    changes: list[str] = []
    try:
        if found := [key for key in _NOT_AT_THE_TOP if key in schema]:
            changes.append(f"its top-level `{found[0]}` is merged into one object")
            schema = _TopMerger(schema, names).merge(schema)
        if schema.get("type") not in ("object", None) and "object" not in schema["type"]:
            raise UnusableSchema
        renamed: list[str] = []
        schema = _portable({"type": "object", "properties": {}} | schema, names, renamed)
    except (RecursionError, AttributeError, LookupError, TypeError, ValueError):
        raise UnusableSchema from None
    if renamed:
        changes.append(f"arguments such as `{renamed[0][:60]}` get plain names")
    return schema | {"type": "object"}, changes


class _TopMerger:
    """Makes one object that allows whatever any of the alternatives does."""

    def __init__(self, root: Json, names: ArgumentNames) -> None:
        self._root, self._names = root, names
        self._parts_left = _MAX_MERGED_PARTS

    def merge(self, schema: Json) -> Json:
        # References can loop, or multiply the work at each level.
        self._parts_left -= 1
        if self._parts_left < 0:
            raise UnusableSchema
        merged = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
        referred = [self._resolve(schema["$ref"])] if "$ref" in schema else []
        groups = [[part] for part in (*referred, *schema.get("allOf", ()))]
        groups += [schema[key] for key in ("oneOf", "anyOf") if schema.get(key)]
        properties, required = dict(schema.get("properties", {})), [*schema.get("required", ())]
        for group in groups:
            options = [self.merge(option) for option in group]
            needs = [option.get("required", []) for option in options]
            required += [name for name in needs[0] if all(name in need for need in needs)]
            properties = _any_of(options) | properties
            if any(need != needs[0] for need in needs):
                lists = (", ".join(map(self._names.legal, need)) for need in needs)
                choices = "; or ".join(each or "none" for each in lists)
                hint = f"Required arguments: {choices}."
                merged["description"] = f"{merged.get('description', '')} {hint}".strip()
        return merged | {"properties": properties, "required": [*dict.fromkeys(required)]}

    def _resolve(self, reference: str) -> Any:
        if not reference.startswith("#/"):
            raise UnusableSchema
        target = self._root
        for step in reference[2:].split("/"):
            target = target[step.replace("~1", "/").replace("~0", "~")]
        return target


def _any_of(options: list[Json]) -> Json:
    forms: dict[str, list[Json]] = {}
    for option in options:
        for name, form in option["properties"].items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    return {name: all_[0] if len(all_) == 1 else {"anyOf": all_} for name, all_ in forms.items()}


def _portable(schema: Any, names: ArgumentNames, renamed: list[str]) -> Any:
    def inner(value: Any) -> Any:
        return _portable(value, names, renamed)

    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    result |= {key: inner(schema[key]) for key in _ONE_SCHEMA if key in schema}
    result |= {key: [*map(inner, schema[key])] for key in _SCHEMA_LISTS if key in schema}
    for key in _SCHEMA_MAPS:
        if key in schema:
            result[key] = {name: inner(value) for name, value in schema[key].items()}
    if "properties" in schema:
        properties = schema["properties"] or {}
        renamed += [name for name in properties if names.legal(name) != name]
        result["properties"] = {names.legal(name): inner(v) for name, v in properties.items()}
    if isinstance(schema.get("required"), list):
        result["required"] = [names.legal(name) for name in schema["required"]]
    # OpenAI and Gemini refuse an array that does not describe its items.
    if "array" in (schema.get("type") or ()):
        result.setdefault("items", {})
    return result
