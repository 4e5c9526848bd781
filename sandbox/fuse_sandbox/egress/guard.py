"""What the proxy asks the owner of a sandbox about each connection."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext

from msgspec import Struct


class Target(Struct, frozen=True):
    """The host is a lower-case name with no final dot, or an address in its usual spelling."""

    host: str
    port: int
    # A port of the host that is open on the sandbox's own localhost, so it passes the proxy by.
    forwarded: bool = False

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class BrokeredRequest(Struct, frozen=True):
    """A request that the credential broker has opened."""

    target: Target
    method: str
    # With the query.
    path: str
    # The name of the credential whose placeholder it carries.
    credential: str = ""
    read_only_host: bool = False
    # Why it only reads, or nothing if it may write.
    reads: str = ""
    mutations: tuple[str, ...] = ()
    # The start of the body.
    body: bytes = b""
    # Why the broker refuses it, whatever the guard says.
    fault: str = ""


class ConnectionGuard:
    async def decide(self, target: Target, private: tuple[str, ...]) -> str:
        """Returns why not, or nothing to allow the connection.

        It is called before any DNS lookup. If the lookup then finds private addresses, it is
        called again with them.
        """
        raise NotImplementedError

    async def decide_request(self, request: BrokeredRequest) -> str:
        """Like `decide`, and in its place, for each request to a brokered host."""
        return "nobody judges requests here."

    async def before_reply(self, request: BrokeredRequest) -> None:
        """A brokered host has answered. Nothing of that has entered the sandbox yet."""

    def holding(self, target: Target) -> AbstractContextManager[object]:
        """Surrounds a connection whose content nobody judges, from before its decision on."""
        return nullcontext()

    async def failed(self, target: Target, *, blocked: bool) -> None:
        """The connection was not made."""

    def explain(self, text: str) -> None:
        """Gets the reason for a failure, which few programs print."""

    def suspect(self, target: Target, text: str) -> None:
        """Like `explain`, if the command then fails and has sent no request to this target."""


class HostFilter(ConnectionGuard):
    """A guard that judges by host and port alone, and asks nobody."""

    def __init__(
        self,
        decide: Callable[[str, int], Awaitable[str]],
        on_block: Callable[[str], None] | None = None,
    ) -> None:
        self._decide, self._on_block = decide, on_block

    async def __call__(self, client_port: int) -> ConnectionGuard:
        return self

    async def decide(self, target: Target, private: tuple[str, ...]) -> str:
        if target.forwarded:
            return ""
        refusal = await self._decide(target.host, target.port)
        if private and not refusal:
            return f"its address is private. The user can add {target} to `sandbox.network.allow`."
        return refusal

    def explain(self, text: str) -> None:
        if self._on_block:
            self._on_block(text)
