"""Chooses and adapts the tools that a model is offered."""

from collections.abc import Sequence

from msgspec import Struct

from fuse_daemon.services.models.base import ToolSpec
from fuse_daemon.services.models.wire.names import WireNames
from fuse_daemon.services.models.wire.schemas import UnusableSchema, adapt_schema
from fuse_proto.text import one_line

_MAX_NAMES_SHOWN = 5


class ToolOffer(Struct, frozen=True):
    # With the names and schemas that go on the wire.
    specs: list[ToolSpec]
    # fuse's own names for them, in the same order.
    names: list[str]
    notices: list[str]


def is_external(name: str) -> bool:
    """Only a tool that someone else wrote may be left out."""
    return name.startswith("mcp:")


def offer_tools(tools: Sequence[ToolSpec], names: WireNames, limit: int | None) -> ToolOffer:
    offer, surplus = ToolOffer([], [], []), []
    room = (limit or len(tools)) - sum(not is_external(tool.name) for tool in tools)
    for tool in tools:
        if is_external(tool.name) and room <= 0:
            surplus.append(tool.name)
            continue
        try:
            schema, changes = adapt_schema(tool.parameters, names.arguments)
        except UnusableSchema:
            why = "its schema does not describe an object that a model could fill in"
            offer.notices.append(one_line(f"The tool {tool.name} is left out: {why}."))
            continue
        room -= is_external(tool.name)
        offer.specs.append(ToolSpec(names.tools.to_wire(tool.name), tool.description, schema))
        offer.names.append(tool.name)
        if changes:
            text = f"The tool {tool.name} is adapted for the model: {', and '.join(changes)}."
            offer.notices.append(one_line(text))
    if surplus:
        offer.notices.append(
            f"The model takes at most {limit} tools, so these are left out: {listed(surplus)}. "
            "Choose which ones go with `permissions.disabled`."
        )
    return offer


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMES_SHOWN} more" if len(names) > _MAX_NAMES_SHOWN else ""
    return one_line(", ".join(names[:_MAX_NAMES_SHOWN]) + more)
