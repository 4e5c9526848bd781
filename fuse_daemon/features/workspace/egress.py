"""Takes each connection of a sandboxed command to the gate, under the call that made it."""

import itertools
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import anyio
from anyio.to_thread import run_sync
from msgspec.structs import replace

from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.events import Json
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import CallContext, Ruling
from fuse_policy.connections import LOOPBACK
from fuse_policy.types import NETWORK
from fuse_sandbox.clock import Clock
from fuse_sandbox.egress.guard import ConnectionGuard, Target
from fuse_sandbox.live import COMMAND_TAG, Sandbox
from fuse_sandbox.spec import PROXY_PORT, Network

MAX_HOSTS = 256
_MAX_BLOCKS = 8
_log = logging.getLogger(__name__)


def can_open(port: int) -> bool:
    """Whether a sandbox can listen on this port. Nothing in it may use one below 1024."""
    return port >= 1024 and port != PROXY_PORT


class Egress:
    def __init__(self, context: LoopContext) -> None:
        self.context = context
        self._tags = itertools.count(1)
        # By tag: the running commands, and the finished ones that may have left a job.
        self._guards: dict[int, CallGuard] = {}
        self._unowned = CallGuard(self, CallContext(""), 0)
        self._worker_pid = 0

    def network(self) -> Network:
        settings = self.context.config.sandbox.network
        entries = [entry.strip().lower().removesuffix(":*") for entry in settings.allow]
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
        )

    @contextmanager
    def during(
        self, call: CallContext, command: str, clock: Clock, sandbox: Sandbox
    ) -> Iterator["CallGuard"]:
        """The connections of a command that starts in this block count for `call`."""
        self._worker_pid = sandbox.worker_pid
        has_jobs = sandbox.has_processes
        for earlier in (self._unowned, *self._guards.values()):
            if not earlier.clock:
                earlier.forget_rulings()
                if not has_jobs:
                    self._guards.pop(earlier.tag, None)
        guard = CallGuard(self, call, next(self._tags), command)
        self._guards[guard.tag], guard.clock = guard, clock
        tagged = COMMAND_TAG.set(guard.tag)
        try:
            yield guard
        finally:
            COMMAND_TAG.reset(tagged)
            guard.clock = None

    def take_blocks(self, guard: "CallGuard") -> list[str]:
        """What was blocked for this command, and for background jobs since the last result."""
        blocks = [*guard.blocks, *self._unowned.blocks]
        guard.blocks, self._unowned.blocks = [], []
        return blocks

    def tell_later(self, text: str) -> None:
        """Adds a note to the next command's result."""
        self._unowned.note(text)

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

    async def _guard_for(self, client_port: int) -> ConnectionGuard:
        if not client_port:
            return self._unowned
        if len(self._guards) == 1:
            return next(iter(self._guards.values()))
        from fuse_sandbox.egress.owners import client_tag

        tag = await run_sync(client_tag, self._worker_pid, client_port)
        return self._guards.get(tag or 0, self._unowned)


class CallGuard(ConnectionGuard):
    """Judges the connections of one command, and of the jobs that it leaves behind."""

    def __init__(self, egress: Egress, call: CallContext, tag: int, command: str = "") -> None:
        self.tag, self.command = tag, command
        # The command's time limit, while it runs.
        self.clock: Clock | None = None
        self.blocks: list[str] = []
        self._egress, self._call = egress, replace(call, answers={} if tag else None)
        self._asking: dict[str, anyio.Lock] = {}
        self._rulings: dict[tuple[Target, tuple[str, ...]], Ruling] = {}

    def forget_rulings(self) -> None:
        """A job's next connection is judged again, as the mode may have changed."""
        self._rulings = {}
        self._asking = {host: lock for host, lock in self._asking.items() if lock.locked()}

    async def decide(self, target: Target, private: tuple[str, ...]) -> str:
        key = target, private
        if key not in self._rulings and max(len(self._asking), len(self._rulings)) >= MAX_HOSTS:
            return f"one command may name {MAX_HOSTS} hosts at most."
        args: Json = {"host": target.host, "port": target.port}
        if private:
            args["addresses"] = list(private)
        if target.forwarded:
            args["forwarded"] = True
        with self._egress.clocks_paused():
            # One at a time, so that a person is asked about a host once.
            async with self._asking.setdefault(target.host, anyio.Lock()):
                if (ruling := self._rulings.get(key)) is None:
                    ruling = await self._egress.review(NETWORK, args, self._call)
                    self._rulings[key] = ruling
        return "" if ruling.allowed else ruling.reason

    async def failed(self, target: Target, *, blocked: bool) -> None:
        """Records the outcome. A later attempt then gets a decision of its own."""
        conclude = self._egress.context.conclude
        keys = [key for key, ruling in self._rulings.items() if key[0] == target and ruling.allowed]
        for ruling in [self._rulings.pop(key) for key in keys]:
            if conclude:
                with suppress(FuseError):
                    await conclude(ruling, "blocked" if blocked else "error", 0)

    def explain(self, text: str) -> None:
        if self.clock or not self.tag:
            self.note(text)
        else:
            self._egress.tell_later(f"In a background job: {text}")

    def note(self, text: str) -> None:
        if text not in self.blocks and len(self.blocks) < _MAX_BLOCKS:
            self.blocks.append(text)
