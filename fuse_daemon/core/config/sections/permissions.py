"""`permissions`."""

from typing import Annotated

from fuse_daemon.core.config.fields import AbsolutePath, AnyCase, HostPattern, Section, ToolPattern
from fuse_policy.types import Mode


class Auto(Section):
    classifier_model: str = ""
    deny: tuple[ToolPattern, ...] = ()
    ask: tuple[ToolPattern, ...] = ()
    fetch_deny: tuple[HostPattern, ...] = ()
    fetch_ask: tuple[HostPattern, ...] = ()
    allow_push: bool = False
    write_roots: tuple[AbsolutePath, ...] = ()
    trust_sandbox: bool = False


class Permissions(Section):
    mode: Annotated[Mode, AnyCase] = Mode.SMART
    session_allow: bool = True
    auto_approve: tuple[ToolPattern, ...] = ()
    always_prompt: tuple[ToolPattern, ...] = ()
    disabled: tuple[ToolPattern, ...] = ()
    auto: Auto = Auto()
