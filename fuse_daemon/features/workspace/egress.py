"""Takes each connection of a sandboxed command to the gate."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import anyio

from fuse_daemon.core.errors import FuseError
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import CallContext, Ruling
from fuse_policy.types import NETWORK
from fuse_sandbox.clock import Clock
from fuse_sandbox.spec import PROXY_PORT, Network

MAX_HOSTS = 256
_MAX_BLOCKS = 8
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_log = logging.getLogger(__name__)


def can_open(port: int) -> bool:
    """Inside, where nothing has the privilege for a low port."""
    return port >= 1024 and port != PROXY_PORT


class Egress:
    def __init__(self, context: LoopContext) -> None:
        self._context = context
        # A background job's connection counts for the latest command.
        self._call = CallContext("")
        self._clocks: list[Clock] = []
        self._asking: dict[str, anyio.Lock] = {}
        self._rulings: dict[tuple[str, int | None], Ruling] = {}
        self._blocks: list[str] = []

    def network(self) -> Network:
        settings = self._context.config.sandbox.network
        entries = [entry.strip().lower().removesuffix(":*") for entry in settings.allow]
        named = [entry.strip("[]") if entry.endswith("]") else entry for entry in entries]
        # Programs pass the proxy by for localhost, so such an entry opens that port instead.
        pairs = (entry.rpartition(":") for entry in entries)
        local = [int(port) for host, _, port in pairs if host in _LOOPBACK and port.isdigit()]
        ports = {port for port in (*settings.host_ports, *local) if can_open(port)}
        return Network(
            self._decide,
            tuple(named),
            self._context.environment,
            tuple(sorted(ports)),
            # Both at once would pass a connection back and forth for ever.
            tuple(sorted(set(settings.publish_ports) - ports)),
            self._blocked,
        )

    @contextmanager
    def during(self, call: CallContext, clock: Clock) -> Iterator[None]:
        """An answer holds until the next command starts."""
        self._call, self._rulings = call, {}
        self._asking = {host: lock for host, lock in self._asking.items() if lock.locked()}
        self._clocks.append(clock)
        try:
            yield
        finally:
            self._clocks.remove(clock)

    def take_blocks(self) -> list[str]:
        blocks, self._blocks = self._blocks, []
        return blocks

    def _blocked(self, text: str) -> None:
        if text not in self._blocks and len(self._blocks) < _MAX_BLOCKS:
            self._blocks.append(text)

    async def _decide(self, host: str, port: int) -> str:
        if max(len(self._asking), len(self._rulings)) >= MAX_HOSTS and host not in self._asking:
            return f"one command may name {MAX_HOSTS} hosts at most."
        with ExitStack() as paused:
            for clock in self._clocks:
                paused.enter_context(clock.paused())
            async with self._asking.setdefault(host, anyio.Lock()):
                ruling = self._rulings.get((host, None)) or self._rulings.get((host, port))
                if ruling is None:
                    ruling = await self._review(host, port)
                    # A person is asked about a host once, whatever the port.
                    self._rulings[host, None if ruling.by_human else port] = ruling
        if ruling.allowed:
            return ""
        return f"{ruling.reason} To allow it, the user can add {host} to `sandbox.network.allow`."

    async def _review(self, host: str, port: int) -> Ruling:
        try:
            return await self._context.review(NETWORK, {"host": host, "port": port}, self._call)
        except FuseError as error:
            return Ruling(False, str(error))
        except Exception:
            _log.exception("the gate failed to judge a connection")
            return Ruling(False, "The gate could not judge it.")
