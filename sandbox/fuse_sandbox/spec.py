"""What a sandbox may see and reach. Whatever a spec does not name is absent."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from fuse_sandbox.egress.network import Network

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
