"""The principal that a set of MCP connections works for, and the paths of its files."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec import Struct

from fuse_daemon.core.config.foreign.servers import PROJECT_VARIABLE, VARIABLE, RepositoryServer
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.errors import BadRequest
from fuse_daemon.core.principal import Principal
from fuse_daemon.core.private_files import file_name
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.engine.workspace_access import OpenServer


class Owner(Struct, frozen=True):
    # As tokens name them.
    principal: Principal
    config: Config
    environment: Mapping[str, str]
    workspace: Path
    user_home: Path
    fuse_home: Path
    secrets: Secrets
    # For a server of a `.mcp.json`: its definition, and what starts it.
    defined: RepositoryServer | None = None
    open_server: OpenServer | None = None
    # Whether its scripts are still as the user trusted them. This blocks.
    is_unchanged: Callable[[RepositoryServer], bool] = lambda server: False
    # Whether the loop is in mode plan.
    read_only: Callable[[], bool] = lambda: False

    __repr__ = object.__repr__  # It holds secrets.

    @property
    def key(self) -> str:
        """Returns a file name that is unique to this principal."""
        principal = self.principal
        return file_name(principal.tenant, principal.subject) if principal.remote else "local"

    def folder(self, server: str) -> Path:
        if self.defined:
            # Another repository's server of the same name shares no login and no pins with it.
            return self.fuse_home / "mcp" / file_name(server, str(self.defined.project))
        return server_folder(self.fuse_home, server)

    def has_login(self, server: str) -> bool:
        return (self.folder(server) / "oauth.json").exists()

    def expand(self, text: str, where: str) -> str:
        """Replaces each `${VAR}` and `${VAR:-default}`. In a `.mcp.json`, an unset one stays."""

        def value(found: re.Match[str]) -> str:
            if self.defined and found[1] == PROJECT_VARIABLE:
                return str(self.defined.project)
            if found[2] is not None:
                return self.environment.get(found[1]) or found[2]
            if found[1] not in self.environment and not self.defined:
                raise BadRequest(f"`{where}` needs the variable {found[1]}. Export it.")
            return self.environment.get(found[1], found[0])

        return VARIABLE.sub(value, text)


def server_folder(fuse_home: Path, server: str) -> Path:
    return fuse_home / "mcp" / file_name(server)
