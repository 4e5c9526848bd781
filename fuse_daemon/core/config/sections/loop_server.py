"""The config's `loop_server` section: remote principals, TLS and their limits."""

import re
from typing import Annotated, Literal, Self

from fuse_daemon.core.config.fields import AbsolutePath, AnyCase, Duration, HostPort, Section
from fuse_daemon.core.config.sections.credentials import CredentialName
from fuse_daemon.core.config.sections.sandbox import SandboxSection
from fuse_daemon.core.principal import DEFAULT_TENANT, LOCAL_USER
from fuse_daemon.core.validation import (
    AfterValidator,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
    model_validator,
)


def _origin(text: str) -> str:
    """Writes an origin the way a browser sends it."""
    origin = text.lower().rstrip("/")
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*://(?:\[[0-9a-f:.]+\]|[a-z0-9._-]+)(?::\d+)?", origin):
        raise ValueError("write one origin with no path or *, such as https://app.example.com")
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin)


class AuthEntry(Section):
    token: SecretStr
    tenant: str = DEFAULT_TENANT
    subject: str = ""
    observability_operator: bool = False
    workspace: AbsolutePath | None = None
    sandbox: SandboxSection = SandboxSection()
    credentials: tuple[CredentialName, ...] = ()

    @model_validator(mode="after")
    def _is_not_the_local_user(self) -> Self:
        if (self.tenant, self.subject) == (LOCAL_USER.tenant, LOCAL_USER.subject):
            raise ValueError("`local` is this machine's own user; choose another subject or tenant")
        return self


class Tls(Section):
    cert: AbsolutePath | None = None
    key: AbsolutePath | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if bool(self.cert) != bool(self.key):
            raise ValueError("set both `cert` and `key`")
        return self


class TenantLimits(Section):
    live_loops: PositiveInt = 256
    observers: PositiveInt = 4096
    request_bytes: PositiveInt = 1 << 20
    requests_per_second: PositiveFloat = 200.0


class LoopServer(Section):
    # If set, the daemon itself serves the network there.
    addr: HostPort | None = None
    lease_ttl: Duration = 30.0
    approval_timeout: Duration = 300.0
    drain_timeout: Duration = 10.0
    unattended: Annotated[Literal["contained", "deny"], AnyCase] = "contained"
    cors_origins: tuple[Annotated[str, AfterValidator(_origin)], ...] = ()
    tls: Tls = Tls()
    limits: TenantLimits = TenantLimits()
    auth: tuple[AuthEntry, ...] = ()

    @field_validator("auth")
    @classmethod
    def _are_unambiguous(cls, entries: tuple[AuthEntry, ...]) -> tuple[AuthEntry, ...]:
        if len({entry.token for entry in entries}) < len(entries):
            raise ValueError("two entries have the same token; give each its own")
        grants: dict[tuple[str, str], object] = {}
        for entry in entries:
            own = entry.workspace, entry.sandbox, entry.credentials
            if grants.setdefault((entry.tenant, entry.subject), own) != own:
                raise ValueError(
                    "two entries of one tenant and subject differ in `workspace` or `sandbox`, "
                    "or in `credentials`; make those the same, or give each its own subject"
                )
        return entries
