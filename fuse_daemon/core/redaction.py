"""Redacts an event or an audit record without breaking its structure."""

import re
from collections.abc import Mapping
from typing import Any

from fuse_daemon.core.events import Draft, Json
from fuse_daemon.core.payloads import SandboxBlock
from fuse_daemon.core.secrets import Secrets
from fuse_proto.tools import TOOLS

# Ids, words from a fixed list, and encoded data. Programs compare or decode them, and no text from
# a file, command or page gets into them. Any field that is not listed here is redacted.
_STRUCTURAL = frozenset(
    {
        *("id", "tool_call_id", "ask_id", "child_node_id", "model", "model_id", "images"),
        *("mode", "verdict", "layer", "decided_by", "by", "cause", "outcome", "status", "failure"),
    }
)
_PARAMETER = re.compile("[a-z_]{,20}")


def redact_event(secrets: Secrets, draft: Draft) -> Draft:
    if draft.kind == SandboxBlock.kind:
        # Its `reason` is a word from a fixed list.
        payload = redact_record(secrets, draft.payload) | {"reason": draft.payload["reason"]}
    else:
        payload = redact_record(secrets, draft.payload)
    return Draft(draft.kind, payload, draft.node, draft.turn)


def redact_record(secrets: Secrets, record: Json) -> Json:
    """For a mapping whose keys are fuse's own field names."""
    return {name: _redact_field(secrets, record, name, value) for name, value in record.items()}


def redact_arguments(secrets: Secrets, tool: str, args: Mapping[str, Any]) -> Json:
    """A model chose the keys too. Only those that can be a built-in tool's parameters stay."""
    if tool in TOOLS and all(map(_PARAMETER.fullmatch, args)):
        return {name: secrets.redact(value) for name, value in args.items()}
    return secrets.redact(dict(args))


def _redact_field(secrets: Secrets, record: Json, name: str, value: Any) -> Any:
    if name == "args" and isinstance(value, dict):
        return redact_arguments(secrets, record.get("tool") or record.get("name", ""), value)
    if name == "provider_state":
        return secrets.redact(value)
    if isinstance(value, dict):
        return redact_record(secrets, value)
    if isinstance(value, list | tuple):
        return [_redact_field(secrets, record, name, item) for item in value]
    if name in _STRUCTURAL or (name in ("name", "tool") and value in TOOLS):
        return value
    return secrets.redact(value)
