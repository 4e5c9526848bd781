"""`sandbox`."""

from typing import Literal

from fuse_daemon.core.config.fields import (
    AbsolutePath,
    Glob,
    HostPattern,
    Port,
    Section,
    VariableName,
)


class NetworkSection(Section):
    allow: tuple[HostPattern, ...] = ()
    read_only: tuple[HostPattern, ...] = ()
    host_ports: tuple[Port, ...] = ()
    publish_ports: tuple[Port, ...] = ()


class SandboxSection(Section):
    enabled: bool = True
    level: Literal["full", "landlock"] = "full"
    read_roots: tuple[AbsolutePath, ...] = ()
    pass_env: tuple[VariableName, ...] = ()
    hide: tuple[Glob, ...] = (".env", ".env.*")
    network: NetworkSection = NetworkSection()
