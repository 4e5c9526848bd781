"""Reads a tool call's arguments. They are never repaired: a guess could be a different command."""

import json

from msgspec import Struct, field

from fuse_daemon.core.events import Json

MAX_CALLS = 256
MAX_ARGUMENT_DEPTH = 64
CUT_SHORT = "the arguments are not valid JSON; they may have been cut short by the output limit"


class RawCall(Struct, frozen=True):
    """A call as the server sent it."""

    id: str
    name: str
    arguments: str
    state: Json = field(default_factory=dict)


def read_arguments(text: str) -> tuple[Json, str]:
    """The arguments, or why there are none."""
    try:
        args = json.loads(text)
    except (ValueError, RecursionError):
        return {}, CUT_SHORT
    if args is None:
        return {}, ""
    if not isinstance(args, dict):
        return {}, "the arguments must be a JSON object"
    if nested_too_deeply(args):
        return {}, f"the arguments are nested over {MAX_ARGUMENT_DEPTH} levels deep"
    try:
        json.dumps(args, ensure_ascii=False, allow_nan=False).encode()
    except ValueError:
        return {}, "the arguments hold half a Unicode character, or a number that is not finite"
    return args, ""


def nested_too_deeply(value: object) -> bool:
    level = [value]
    for _ in range(MAX_ARGUMENT_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = [v for c in containers for v in (c.values() if isinstance(c, dict) else c)]
    return True
