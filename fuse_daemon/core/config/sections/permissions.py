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
from fuse_policy.types import Mode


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
    auto: Auto = Auto()
