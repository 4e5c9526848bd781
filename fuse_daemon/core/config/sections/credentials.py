"""The config's `credentials` section: tokens that commands use and never see."""

import re
from typing import Annotated, Literal, Self

from fuse_daemon.core.config.fields import AnyCase, HostPattern, Section, VariableName
from fuse_daemon.core.validation import AfterValidator, field_validator, model_validator

Tool = Literal["npm", "pip", "uv", "go", "cargo", "maven", "netrc"]


def _one_host(text: str) -> str:
    host = re.sub(r"\.(?=:|$)", "", text.strip().lower().removesuffix(":*"))
    if not host.isascii() or not set(host).isdisjoint("*?"):
        raise ValueError("name each host in full, in ASCII; a glob could send the token anywhere")
    return host


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", text, re.ASCII):
        raise ValueError("name it with letters, digits, `-`, `_` and `.` only")
    return text


CredentialName = Annotated[str, AfterValidator(_name)]


class CredentialEntry(Section):
    hosts: tuple[Annotated[HostPattern, AfterValidator(_one_host)], ...]
    env: VariableName
    command: tuple[str, ...] = ()
    # The token is the one that this tool keeps for the first of `hosts`.
    stored_by: Annotated[Tool | None, AnyCase] = None
    username: str = ""

    @field_validator("username")
    @classmethod
    def _is_plain(cls, text: str) -> str:
        if not re.fullmatch(r"[\w.@+-]{0,100}", text, re.ASCII):
            raise ValueError("write a user name in ASCII letters, digits and `.@+-_`")
        return text

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not self.hosts:
            raise ValueError("list the hosts that may get this token, such as [api.github.com]")
        if self.command and self.stored_by:
            raise ValueError("set `command` or `stored_by`, not both")
        return self
