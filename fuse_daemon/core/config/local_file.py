"""`.fuse.local.yml`, which a repository can plant. An allow-list lets it tighten, and no more."""

import re
from collections.abc import Iterator
from functools import reduce
from typing import Any

from fuse_daemon.core.config.document import Document, key_name
from fuse_daemon.core.config.layers import changed, overlay
from fuse_daemon.core.config.schema import HEADLESS_MAX_TURNS, Config
from fuse_daemon.core.config.sections.models import Models
from fuse_daemon.core.config.validate import NO_DOTS, validate

NAME = ".fuse.local.yml"
MAX_BYTES = 64 << 10
MAX_NAMED_KEYS = 50
MAX_RULES = 200
_ADDED_TO = {("permissions", "always_prompt"), ("permissions", "disabled")}
_LOWERED = {
    ("max_turns",),
    ("max_tokens",),
    ("agents", "max_spawns"),
    ("agents", "max_concurrent"),
    ("research", "max_queries"),
    ("research", "max_results"),
    ("research", "max_content_kb"),
}
_OPENED_BLOCKS = {("permissions",), ("permissions", "auto"), ("agents",), ("research",)}


def tighten(config: Config, document: Document) -> tuple[Config, Document, list[str]]:
    """Returns the tightened config, the keys that were used, and a warning for the rest."""
    accepted: dict[str, Any] = {}
    ignored: list[tuple[str, ...]] = []
    for key, value in _entries(document.data, ()):
        if key in _ADDED_TO or (key in _LOWERED and _lowers(config, document, key, value)):
            block = accepted.setdefault(key[0], {}) if key[1:] else accepted
            if key[-1] in block:
                raise document.error(key, "it is set twice. Keep one")
            if isinstance(value, list) and len(value) > MAX_RULES:
                raise document.error(key, f"shorten the list to {MAX_RULES} entries")
            block[key[-1]] = value
        else:
            ignored.append(key)
    config = overlay(config, validate(document, accepted, home=""))
    if "max_tokens" in accepted:
        config = changed(config, models=_capped(config.models, config.max_tokens))
    counted = Document(document.path, accepted, document.lines)
    return config, counted, [_warning(document, ignored)] if ignored else []


def _entries(block: dict[str, Any], parent: tuple[str, ...]) -> Iterator[tuple[Any, Any]]:
    for name, value in block.items():
        key = (*parent, name.lower())
        if key in _OPENED_BLOCKS and isinstance(value, dict):
            yield from _entries(value, key)
        else:
            yield key, value


def _lowers(config: Config, document: Document, key: tuple[str, ...], value: Any) -> bool:
    if not isinstance(value, str) or not re.fullmatch(r"[-+]?[0-9](_?[0-9]){0,30}", value):
        raise document.error(key, "write a whole number, in digits alone")
    limit: Any = reduce(getattr, key, config)
    if limit is None:
        limit = HEADLESS_MAX_TURNS
    number = int(value)
    return number > 0 and (limit == 0 or number <= limit)


def _capped(models: Models, limit: int) -> Models:
    """Lowers each alias's own `max_tokens` too, as it would win over the general limit."""
    return models.model_copy(
        update={
            name: changed(alias, max_tokens=limit)
            for name, alias in models.aliases.items()
            if (alias.max_tokens or 0) > limit
        }
    )


def _warning(document: Document, ignored: list[tuple[str, ...]]) -> str:
    more = len(ignored) - MAX_NAMED_KEYS
    names = ", ".join(map(key_name, ignored[:MAX_NAMED_KEYS]))
    names += f" and {more} more" if more > 0 else ""
    warning = (
        f"{document.path}: ignored {names}. This file can only add prompts, disable tools and "
        "lower limits; set anything else in your own config.yml."
    )
    return f"{warning} {NO_DOTS}" if any("." in key[-1] for key in ignored) else warning
