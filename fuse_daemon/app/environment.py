"""Resolves a loop's workspace, config and secrets, for the local user or a remote principal."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from fuse_daemon.core.config.credentials import brokered_secrets, config_secrets
from fuse_daemon.core.config.foreign.files import SERVERS, SETTINGS
from fuse_daemon.core.config.load import LoadedConfig, home_of, load_config
from fuse_daemon.core.errors import BadRequest, Forbidden, Unavailable
from fuse_daemon.core.principal import Principal
from fuse_daemon.core.private_files import file_name
from fuse_daemon.core.secrets import Secrets, environment_secrets
from fuse_daemon.engine.hosting.interfaces import LoopRequest
from fuse_daemon.services.trust.status import TrustStatus, trust_status
from fuse_sandbox.diagnosis import LANDLOCK_GIVES_UP
from fuse_sandbox.spec import SYSTEM_PATH


class LoopEnvironment(Struct, frozen=True):
    loaded: LoadedConfig
    variables: Mapping[str, str]
    workspace: Path
    user_home: Path
    secrets: Secrets
    # The principal as the audit log and MCP servers know them.
    identity: Principal
    # None for a remote principal, whose workspace nobody can trust.
    trust: TrustStatus | None = None

    __repr__ = object.__repr__  # It holds secrets.

    def warnings(self) -> Sequence[str]:
        if self.identity.remote:
            unread = [
                name for name in (*SETTINGS, SERVERS) if os.path.lexists(self.workspace / name)
            ]
            return [f"{name} is not read in a remote loop." for name in unread]
        sandbox = self.loaded.config.sandbox
        unprotected = ["The sandbox is off (sandbox.enabled): tools run with all your rights."]
        if self.loaded.config.credentials or self.loaded.config.sandbox.network.read_only:
            unprotected.append(
                "`credentials` and `network.read_only` need the sandbox, and are off."
            )
        return [
            *self.loaded.due_warnings(),
            *(self.trust.warnings() if self.trust else ()),
            *unprotected * (not sandbox.enabled),
            *[LANDLOCK_GIVES_UP] * (sandbox.enabled and sandbox.level == "landlock"),
        ]


def loop_environment(loop_request: LoopRequest, fuse_home: Path) -> LoopEnvironment:
    """Reads the config afresh."""
    principal, environment = loop_request.principal, loop_request.environment
    workspace = Path(os.path.realpath(loop_request.directory))
    if not principal.remote and not workspace.is_dir():
        raise BadRequest(f"The directory {workspace} no longer exists. Restore it, or start anew.")
    loaded = load_config(fuse_home, None if principal.remote else workspace, environment)
    if loop_request.mcp_servers:
        loaded = loaded.with_servers(loop_request.mcp_servers)
    known = [*environment_secrets(environment), *environment_secrets(os.environ)]
    known += brokered_secrets(loaded.config, environment)
    secrets = Secrets(known + config_secrets(loaded.config))
    if not principal.remote:
        identity = replace(principal, subject=loaded.config.tool_identity.local_subject)
        trust = trust_status(fuse_home, loaded.foreign) if loaded.foreign else None
        home = Path(home_of(environment))
        return LoopEnvironment(loaded, environment, workspace, home, secrets, identity, trust)

    for entry in loaded.config.loop_server.auth:
        if (entry.tenant, entry.subject) == (principal.tenant, principal.subject):
            break
    else:
        raise Forbidden("This principal is no longer in the server's loop_server.auth.")
    private = fuse_home / "workspaces" / file_name(principal.tenant, principal.subject)
    workspace = Path(os.path.realpath(entry.workspace or private))
    try:
        workspace.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Unavailable(f"Cannot create this principal's workspace: {error.strerror}.") from None
    # A home that exists only inside the sandbox, so nothing of the operator's is found through it.
    environment = {**environment, "PATH": SYSTEM_PATH}
    return LoopEnvironment(
        loaded.for_remote(entry),
        environment,
        workspace,
        Path("/home/fuse-agent"),
        secrets,
        principal,
    )
