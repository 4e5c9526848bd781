"""A loop's way to the network. It finds the call that made each connection."""

import itertools
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.to_thread import run_sync

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.events import Json
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import CallContext, Ruling
from fuse_daemon.engine.workspace_access import ReplyListener
from fuse_daemon.features.workspace.call_guard import CallGuard
from fuse_daemon.features.workspace.layout import SandboxLayout
from fuse_policy.connections import LOOPBACK
from fuse_sandbox.clock import Clock
from fuse_sandbox.egress.guard import BrokeredRequest, ConnectionGuard, Target
from fuse_sandbox.egress.network import Network, PortOpener
from fuse_sandbox.live import COMMAND_TAG, Sandbox
from fuse_sandbox.spec import PROXY_PORT

if TYPE_CHECKING:
    from fuse_daemon.features.workspace.broker import Broker

_START_SECONDS = 30
_log = logging.getLogger(__name__)


def can_open(port: int) -> bool:
    """Whether a sandbox can listen on this port. Nothing in it may use one below 1024."""
    return port >= 1024 and port != PROXY_PORT


class Egress:
    def __init__(self, context: LoopContext) -> None:
        self.context = context
        # Each is awaited before a reply from a credential's host enters the sandbox.
        self.reply_listeners: list[ReplyListener] = []
        # Each is called as a command starts.
        self.command_listeners: list[Callable[[Sandbox], None]] = []
        # Those of the loop's other sandboxes, in which a repository's MCP servers run.
        self.siblings: list[Egress] = []
        self.distrusted: tuple[Path, ...] = ()
        self._forwarder: PortOpener | None = None
        self._forwarder_ready: anyio.Event | None = None
        self._tags = itertools.count(1)
        # By tag: the running commands, and the finished ones that may have left a job.
        self._guards: dict[int, CallGuard] = {}
        self._unowned = CallGuard(self, CallContext(""), 0)
        self._worker_pid = 0

    def network(self, config: Config) -> Network:
        """Blocking."""
        self._forwarder = None
        settings = config.sandbox.network
        brokered = [host for entry in config.credentials.values() for host in entry.hosts]
        listed = (*settings.allow, *settings.read_only, *brokered)
        entries = [entry.strip().lower().removesuffix(":*") for entry in listed]
        named = [entry.strip("[]") if entry.endswith("]") else entry for entry in entries]
        # Programs pass the proxy by for localhost, so such an entry opens that port instead.
        pairs = (entry.rpartition(":") for entry in entries)
        local = [int(port) for host, _, port in pairs if host in LOOPBACK and port.isdigit()]
        ports = {port for port in (*settings.host_ports, *local) if can_open(port)}
        return Network(
            self._guard_for,
            tuple(named),
            self.context.environment,
            tuple(sorted(ports)),
            # Both at once would pass a connection back and forth for ever.
            tuple(sorted(set(settings.publish_ports) - ports)),
            self._broker.host_for if self._broker else lambda target: None,
            self._keep_forwarder,
        )

    def equip(self, layout: SandboxLayout) -> SandboxLayout:
        """Blocking."""
        return self._broker.equip(layout) if self._broker else layout

    async def forwarder(self) -> PortOpener:
        """That of the sandbox in use. Raises OSError."""
        with anyio.fail_after(_START_SECONDS):
            while not self._forwarder:
                self._forwarder_ready = anyio.Event()
                await self._forwarder_ready.wait()
        return self._forwarder

    def guard_of(self, tag: int) -> CallGuard | None:
        return self._guards.get(tag)

    def distrust(self, folder: Path) -> None:
        """Commands can change this folder from here on, so no token comes from a program in it."""
        self.distrusted += (folder,)
        if self._broker:
            self._broker.distrust(folder)

    def close(self) -> None:
        if broker := vars(self).get("_broker"):
            broker.close()

    @contextmanager
    def during(
        self, call: CallContext, command: str, clock: Clock, sandbox: Sandbox
    ) -> Iterator[CallGuard]:
        """The connections of a command that starts in this block count for `call`."""
        self._worker_pid = sandbox.worker_pid
        has_jobs = sandbox.has_processes
        for earlier in (self._unowned, *self._guards.values()):
            if earlier.is_background:
                earlier.forget_rulings()
                if not has_jobs and not earlier.has_tunnels:
                    self._guards.pop(earlier.tag, None)
        guard = CallGuard(self, call, next(self._tags), command)
        self._guards[guard.tag], guard.clock = guard, clock
        for listener in self.command_listeners:
            listener(sandbox)
        tagged = COMMAND_TAG.set(guard.tag)
        try:
            yield guard
        finally:
            COMMAND_TAG.reset(tagged)
            guard.clock = None

    def take_blocks(self, guard: CallGuard, *, failed: bool) -> list[str]:
        """What was blocked for this command, and for background jobs since the last result."""
        suspected = [text for text in guard.suspicions.values() if text and failed][:2]
        blocks = list(dict.fromkeys([*guard.blocks, *suspected, *self._unowned.blocks]))
        guard.blocks, self._unowned.blocks = [], []
        return blocks

    def tell_later(self, text: str) -> None:
        """Adds a note to the next command's result."""
        self._unowned.explain(text)

    def close_tunnels(self) -> list[Target]:
        """Ends each connection that the broker does not open. The next one is judged anew."""
        guards = (self._unowned, *self._guards.values())
        closed = [target for guard in guards for target in guard.close_tunnels()]
        return closed + [target for other in self.siblings for target in other.close_tunnels()]

    async def announce_reply(self, request: BrokeredRequest, call: CallContext) -> None:
        host = self._broker.host_for(request.target) if self._broker else None
        for listener in self.reply_listeners if host and host.credentials else ():
            try:
                await listener(request, call)
            except FuseError as error:
                raise OSError(0, str(error)) from None

    async def review(self, tool: str, args: Json, call: CallContext) -> Ruling:
        try:
            return await self.context.review(tool, args, call)
        except FuseError as error:
            return Ruling(False, str(error))
        except Exception:
            _log.exception("the gate failed to judge a connection")
            return Ruling(False, "The gate could not judge it.")

    @contextmanager
    def clocks_paused(self) -> Iterator[None]:
        """All of them, as a command may be waiting for the job whose connection asks."""
        with ExitStack() as paused:
            for guard in self._guards.values():
                if guard.clock:
                    paused.enter_context(guard.clock.paused())
            yield

    def _keep_forwarder(self, forwarder: PortOpener) -> None:
        self._forwarder = forwarder
        if self._forwarder_ready:
            self._forwarder_ready.set()

    @cached_property
    def _broker(self) -> "Broker | None":
        config = self.context.config
        if not config.credentials and not config.sandbox.network.read_only:
            return None
        from fuse_daemon.features.workspace.broker import Broker  # Slow to import.

        return Broker(self.context)

    async def _guard_for(self, client_port: int) -> ConnectionGuard:
        if not client_port:
            return self._unowned
        if len(self._guards) == 1:
            return next(iter(self._guards.values()))
        from fuse_sandbox.egress.owners import client_tag

        tag = await run_sync(client_tag, self._worker_pid, client_port)
        return self._guards.get(tag or 0, self._unowned)
