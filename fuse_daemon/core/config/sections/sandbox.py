"""`sandbox`."""

from fuse_daemon.core.config.fields import (
    AbsolutePath,
    Glob,
    HostPattern,
    Port,
    Section,
    VariableName,
)


class Network(Section):
    allow: tuple[HostPattern, ...] = ()
    host_ports: tuple[Port, ...] = ()
    publish_ports: tuple[Port, ...] = ()


class Sandbox(Section):
    enabled: bool = True
    read_roots: tuple[AbsolutePath, ...] = ()
    pass_env: tuple[VariableName, ...] = ()
    hide: tuple[Glob, ...] = (".env", ".env.*")
    network: Network = Network()
