"""`permissions`."""

from typing import Annotated

from fuse_daemon.core.config.fields import (
    AbsolutePath,
    AnyCase,
    HostPattern,
    Restriction,
    Section,
    ToolPattern,
)
from fuse_daemon.core.validation import AfterValidator
from fuse_policy.patterns import split_pattern
from fuse_policy.types import Mode


def _mcp_only(pattern: str) -> str:
    if split_pattern(pattern)[0] != "mcp":
        raise ValueError(f"{pattern!r} is no MCP tool; write `mcp:<server>/<tool>`")
    return pattern


class Auto(Section):
    classifier_model: str = ""
    deny: tuple[Restriction, ...] = ()
    ask: tuple[Restriction, ...] = ()
    fetch_deny: tuple[HostPattern, ...] = ()
    fetch_ask: tuple[HostPattern, ...] = ()
    allow_push: bool = False
    write_roots: tuple[AbsolutePath, ...] = ()
    trust_sandbox: bool = False


class Permissions(Section):
    mode: Annotated[Mode, AnyCase] = Mode.SMART
    session_allow: bool = True
    auto_approve: tuple[ToolPattern, ...] = ()
    always_prompt: tuple[Restriction, ...] = ()
    disabled: tuple[Restriction, ...] = ()
    flow_guard: bool = False
    harmless_tools: tuple[Annotated[ToolPattern, AfterValidator(_mcp_only)], ...] = ()
    auto: Auto = Auto()
