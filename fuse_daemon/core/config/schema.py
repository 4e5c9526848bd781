"""Every config key, with its type and default. Durations are seconds."""

from typing import Annotated, Any, Self

from fuse_daemon.core.config.fields import AbsolutePath, Duration, ProjectKey, Section
from fuse_daemon.core.config.sections.credentials import CredentialEntry, CredentialName
from fuse_daemon.core.config.sections.loop_server import LoopServer
from fuse_daemon.core.config.sections.mcp import McpServer, ToolIdentity
from fuse_daemon.core.config.sections.models import Gateway, Models
from fuse_daemon.core.config.sections.observability import Observability
from fuse_daemon.core.config.sections.permissions import Permissions
from fuse_daemon.core.config.sections.research import Research
from fuse_daemon.core.config.sections.sandbox import SandboxSection
from fuse_daemon.core.validation import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

HEADLESS_MAX_TURNS = 100
MAX_SPAWNS = 64
MAX_CONCURRENT = 16


class Throughput(Section):
    # Unset or 0: no cap.
    session_tokens: NonNegativeInt | None = None


class Daemon(Section):
    sleep_after: Duration = 180.0
    jobs_timeout: Duration = 1800.0
    exit_after: Duration = 7200.0


class Notify(Section):
    terminal: bool = True
    command: tuple[str, ...] = ()


def _positive_or(default: int) -> AfterValidator:
    return AfterValidator(lambda count: count if count > 0 else default)


class Agents(Section):
    max_spawns: Annotated[int, _positive_or(MAX_SPAWNS)] = MAX_SPAWNS
    max_concurrent: Annotated[int, _positive_or(MAX_CONCURRENT)] = MAX_CONCURRENT
    tool_timeout_seconds: PositiveInt = 120


class Project(Section):
    # Whether the entry of the nearest directory above applies too.
    inherit: bool = False
    permissions: Permissions = Permissions()
    sandbox: SandboxSection = SandboxSection()


class Config(Section):
    gateway: Gateway = Gateway()
    models: Models = Models()
    # Unset: unlimited in the shell and 100 headless. 0: unlimited everywhere.
    max_turns: NonNegativeInt | None = None
    max_tokens: PositiveInt = 16384
    skill_paths: tuple[AbsolutePath, ...] = ()
    throughput: Throughput = Throughput()
    permissions: Permissions = Permissions()
    projects: dict[ProjectKey, Project] = Field({})
    research: Research = Research()
    agents: Agents = Agents()
    sandbox: SandboxSection = SandboxSection()
    credentials: dict[CredentialName, CredentialEntry] = Field({})
    daemon: Daemon = Daemon()
    notify: Notify = Notify()
    mcp_servers: tuple[McpServer, ...] = ()
    # In Claude Code's shape. `foreign/hooks.py` reads it.
    hooks: dict[str, Any] = Field({})
    tool_identity: ToolIdentity = ToolIdentity()
    loop_server: LoopServer = LoopServer()
    observability: Observability = Observability()

    @field_validator("mcp_servers")
    @classmethod
    def _names_differ(cls, servers: tuple[McpServer, ...]) -> tuple[McpServer, ...]:
        if len({server.name for server in servers}) < len(servers):
            raise ValueError("two servers have the same name; give each its own")
        return servers

    @field_validator("credentials")
    @classmethod
    def _variables_differ(cls, entries: dict[str, CredentialEntry]) -> dict[str, CredentialEntry]:
        if len({entry.env for entry in entries.values()}) < len(entries):
            raise ValueError("two credentials have the same `env`; give each its own variable")
        return entries

    @model_validator(mode="after")
    def _granted_credentials_exist(self) -> Self:
        for entry in self.loop_server.auth:
            if unknown := set(entry.credentials) - self.credentials.keys():
                raise ValueError(
                    f"`loop_server.auth` grants the credential `{min(unknown)}`, which "
                    "`credentials` lacks; add it there, or remove the grant"
                )
        return self
