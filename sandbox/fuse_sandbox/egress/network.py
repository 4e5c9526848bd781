"""What a sandbox may reach, and who judges its connections."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct, field

from fuse_sandbox.egress.guard import ConnectionGuard, Target

if TYPE_CHECKING:
    from fuse_sandbox.egress.brokered_host import BrokeredHost


class PortOpener(Protocol):
    """Opens further ports between the host and a live sandbox."""

    async def open_host_port(self, port: int) -> None: ...

    async def publish(self, port: int) -> None: ...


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
    on_ready: Callable[[PortOpener], None] = lambda opener: None

    __repr__ = object.__repr__  # It holds secrets.
