"""Tool names, argument names and call ids in the form that every provider accepts."""

import hashlib
import re
import secrets
from collections.abc import Mapping
from typing import Any

from msgspec import Struct, field

from fuse_daemon.core.events import Json

_LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_LEGAL_ARGUMENT = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_USABLE_ID = re.compile(r"[!-~]+")
# The one form that Mistral accepts is nine letters or digits.
_ID_LENGTH = 9


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:_ID_LENGTH]


class ToolNames:
    """Maps names to legal ones. A mapping never changes, as that would spoil the prompt cache."""

    def __init__(self) -> None:
        self._to_wire: dict[str, str] = {}
        self._from_wire: dict[str, str] = {}

    def to_wire(self, name: str) -> str:
        if name not in self._to_wire:
            wire = plain = re.sub(r"[^A-Za-z0-9_-]|^(?![A-Za-z_])", "_", name)
            while wire in self._from_wire or not _LEGAL_NAME.fullmatch(wire):
                wire = f"{plain[: 63 - _ID_LENGTH]}_{_digest(name + wire)}"
            self._to_wire[name], self._from_wire[wire] = wire, name
        return self._to_wire[name]

    def from_wire(self, wire: str) -> str:
        return self._from_wire.get(wire, wire)


class ArgumentNames:
    """Maps the names of arguments that Anthropic would refuse, such as `filter[name]`."""

    def __init__(self) -> None:
        self._to_wire: dict[str, str] = {}
        self._from_wire: dict[str, str] = {}

    def legal(self, name: str) -> str:
        if _LEGAL_ARGUMENT.fullmatch(name):
            return name
        # With the digest, no other key in a call's arguments is mistaken for this one.
        plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("_")
        wire = f"{plain[: 63 - _ID_LENGTH]}_{_digest(name)}"
        self._to_wire[name], self._from_wire[wire] = wire, name
        return wire

    def to_wire(self, args: Json) -> Json:
        return dict(_renamed(args, self._to_wire)) if self._to_wire else args

    def from_wire(self, args: Json) -> Json:
        return dict(_renamed(args, self._from_wire)) if self._from_wire else args


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {names.get(key, key): _renamed(item, names) for key, item in value.items()}
    return [_renamed(item, names) for item in value] if isinstance(value, list) else value


class CallIds:
    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._foreign: dict[str, str] = {}

    def claim(self, offered: str) -> str:
        """Keeps the provider's id where it can, as some providers put state into it."""
        while offered in self._taken or not _USABLE_ID.fullmatch(offered):
            offered = secrets.token_hex(_ID_LENGTH)[:_ID_LENGTH]
        self._taken.add(offered)
        return offered

    def note(self, call_id: str, *, foreign: bool) -> None:
        """Another model's id may be too long for this one, or hold that model's state."""
        self._taken.add(call_id)
        if foreign:
            self._foreign[call_id] = _digest(call_id)

    def to_wire(self, call_id: str) -> str:
        return self._foreign.get(call_id, call_id)


class WireNames(Struct, frozen=True):
    """One model's mappings, which its encoder and its decoders share."""

    tools: ToolNames = field(default_factory=ToolNames)
    arguments: ArgumentNames = field(default_factory=ArgumentNames)
    ids: CallIds = field(default_factory=CallIds)
