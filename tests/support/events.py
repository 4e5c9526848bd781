"""Events for tests that care about a few of their fields."""

from typing import get_origin

from msgspec.structs import fields

from fuse_daemon.core import payloads
from fuse_daemon.core.events import Event


def payload(kind, **given):
    """The given fields, and an empty value for each other one that the kind requires."""
    shape = payloads.ApprovalRequest if given.get("waiting") else payloads._KINDS.get(kind)
    required = [field for field in fields(shape or payloads.Unknown) if field.required]
    return {field.encode_name: _empty(field.type) for field in required} | given


def event(kind, node="root", seq=1, /, **given):
    depth = int(node != "root")
    return Event(seq, 0.0, node, "root" * depth, depth, 1, kind, payload(kind, **given))


def _empty(shape):
    shape = get_origin(shape) or shape
    return shape() if shape in (str, int, float, bool, list, dict) else None
