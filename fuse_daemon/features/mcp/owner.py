"""The principal that a set of MCP connections works for, and the paths of its files."""

import re
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.errors import BadRequest
from fuse_daemon.core.principal import Principal
from fuse_daemon.core.private_files import file_name
from fuse_daemon.core.secrets import Secrets


class Owner(Struct, frozen=True):
    # As tokens name them.
    principal: Principal
    config: Config
    environment: Mapping[str, str]
    workspace: Path
    user_home: Path
    fuse_home: Path
    secrets: Secrets

    __repr__ = object.__repr__  # It holds secrets.

    @property
    def key(self) -> str:
        """Returns a file name that is unique to this principal."""
        principal = self.principal
        return file_name(principal.tenant, principal.subject) if principal.remote else "local"

    def folder(self, server: str) -> Path:
        return server_folder(self.fuse_home, server)

    def expand(self, text: str, where: str) -> str:
        """Replaces each `${VAR}`."""

        def value(found: re.Match[str]) -> str:
            if found[1] not in self.environment:
                raise BadRequest(f"`{where}` needs the variable {found[1]}. Export it.")
            return self.environment[found[1]]

        return re.sub(r"\$\{([A-Za-z_]\w*)\}", value, text)


def server_folder(fuse_home: Path, server: str) -> Path:
    return fuse_home / "mcp" / file_name(server)
