"""What a sandbox may see and reach. Whatever a spec does not name is absent."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct, field

from fuse_sandbox.egress.guard import ConnectionGuard, Target

if TYPE_CHECKING:
    from fuse_sandbox.egress.broker.host import BrokeredHost
    from fuse_sandbox.egress.port_forwarder import PortForwarder

# On the sandbox's own loopback.
PROXY_PORT = 19128
# In a live sandbox. Threads count too.
MAX_PROCESSES = 4096
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# `full` has namespaces of its own. `landlock` needs none, and protects less.
SandboxLevel = Literal["full", "landlock"]


class SandboxError(Exception):
    """Its message is safe to show."""


class SandboxUnavailable(SandboxError):
    """The sandbox cannot start. The message names the cause and the fix."""


class Mount(Struct, frozen=True):
    kind: Literal["read", "write", "empty", "blank", "link"]
    source: Path
    target: Path

    @property
    def writable(self) -> bool:
        return self.kind == "write"

    @classmethod
    def read(cls, source: Path | str, target: Path | str | None = None) -> "Mount":
        return cls("read", Path(source), Path(target or source))

    @classmethod
    def write(cls, source: Path | str, target: Path | str | None = None) -> "Mount":
        return cls("write", Path(source), Path(target or source))

    @classmethod
    def empty(cls, directory: Path | str) -> "Mount":
        """A private directory in memory."""
        return cls("empty", Path(directory), Path(directory))

    @classmethod
    def blank(cls, file: Path | str) -> "Mount":
        """A cover that cannot be opened. Programs that load optional files pass over a device."""
        return cls("blank", Path("/dev/null"), Path(file))

    @classmethod
    def link(cls, destination: Path, name: Path) -> "Mount":
        """A symbolic link. It is left out where it would be made among the host's files."""
        return cls("link", destination, name)


class Network(Struct, frozen=True):
    # Gets the port that a connection comes from, or 0 for none in particular.
    guard_for: Callable[[int], Awaitable[ConnectionGuard]]
    # Exact `host` or `host:port` entries that may lead to a private address.
    private: tuple[str, ...] = ()
    # Variables such as HTTPS_PROXY and NO_PROXY.
    upstream: Mapping[str, str] = field(default_factory=dict)
    host_ports: tuple[int, ...] = ()
    publish_ports: tuple[int, ...] = ()
    # Returns nothing for a host whose connections pass unopened.
    brokered: Callable[[Target], "BrokeredHost | None"] = lambda target: None
    # Gets what opens further ports, once those above are open.
    on_ready: Callable[["PortForwarder"], None] = lambda forwarder: None

    __repr__ = object.__repr__  # It holds secrets.


class Spec(Struct, frozen=True):
    directory: Path = Path("/")
    environment: Mapping[str, str] = field(default_factory=dict)
    mounts: tuple[Mount, ...] = ()
    home: Path | None = None
    network: Network | None = None
    # False runs on the host, and ignores mounts and network.
    enabled: bool = True
    # Descriptors for a live sandbox's commands to use as stdin, stdout and stderr.
    stdio: tuple[int, ...] = ()
    level: SandboxLevel = "full"

    __repr__ = object.__repr__  # It holds secrets.

    @property
    def uses_landlock(self) -> bool:
        return self.enabled and self.level == "landlock"

    def variables(self) -> dict[str, str]:
        variables = {"PATH": SYSTEM_PATH, **self.environment}
        if self.home:
            variables["HOME"] = str(self.home)
        if self.enabled and self.network:
            for name in ("HTTP_PROXY", "HTTPS_PROXY"):
                variables[name] = variables[name.lower()] = f"http://127.0.0.1:{PROXY_PORT}"
            variables["NO_PROXY"] = variables["no_proxy"] = "localhost,127.0.0.1,::1"
            variables["NODE_USE_ENV_PROXY"] = "1"
        return variables


def login_variable(host: str) -> str:
    """Holds the placeholder for this host, for settings that do not know the credential's name."""
    return "FUSE_LOGIN_" + "".join(letter if letter.isalnum() else "_" for letter in host.upper())
