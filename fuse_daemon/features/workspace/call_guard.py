"""Takes the connections and brokered requests of one command to the gate."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Protocol

import anyio
from msgspec.structs import replace

from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.events import Json
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import CallContext, Ruling
from fuse_policy.patterns import HTTP
from fuse_policy.types import NETWORK
from fuse_sandbox.clock import Clock
from fuse_sandbox.egress.guard import BrokeredRequest, ConnectionGuard, Target

MAX_HOSTS = 256
MAX_SHOWN_BODY = 1500
_MAX_UNREADABLE = 50
_MAX_BLOCKS = 8


class LoopEgress(Protocol):
    """What the commands of one loop share."""

    context: LoopContext

    async def review(self, tool: str, args: Json, call: CallContext) -> Ruling: ...

    async def announce_reply(self, request: BrokeredRequest, call: CallContext) -> None: ...

    def clocks_paused(self) -> AbstractContextManager[None]: ...

    def tell_later(self, text: str) -> None: ...


class CallGuard(ConnectionGuard):
    """It also serves the background jobs that the command leaves behind."""

    def __init__(self, egress: LoopEgress, call: CallContext, tag: int, command: str = "") -> None:
        self.tag, self.command = tag, command
        self.call = replace(call, human_approved=False)
        # The command's time limit, while it runs.
        self.clock: Clock | None = None
        self.blocks: list[str] = []
        # Empty for a target that has had a request.
        self.suspicions: dict[Target, str] = {}
        self._egress = egress
        self._answers: dict[str, bool] | None = {} if tag else None
        self._asking: dict[str, anyio.Lock] = {}
        self._rulings: dict[tuple[Target, tuple[str, ...]], Ruling] = {}
        self._hosts_read: set[str] = set()
        self._tunnels: dict[anyio.CancelScope, Target] = {}

    @property
    def is_background(self) -> bool:
        return self.clock is None

    @property
    def has_tunnels(self) -> bool:
        return bool(self._tunnels)

    def forget_rulings(self) -> None:
        """The next connection is judged again, as the mode may have changed."""
        self._rulings = {}
        self._asking = {host: lock for host, lock in self._asking.items() if lock.locked()}

    def close_tunnels(self) -> list[Target]:
        """Also forgets what a person has allowed this command, so that the next one asks."""
        self.forget_rulings()
        if self._answers:
            self._answers = {grant: yes for grant, yes in self._answers.items() if not yes}
        for scope in self._tunnels:
            scope.cancel()
        return list(self._tunnels.values())

    @contextmanager
    def holding(self, target: Target) -> Iterator[None]:
        with anyio.CancelScope() as scope:
            self._tunnels[scope] = target
            try:
                yield
            finally:
                del self._tunnels[scope]

    async def decide(self, target: Target, private: tuple[str, ...]) -> str:
        key = target, private
        if key not in self._rulings and max(len(self._asking), len(self._rulings)) >= MAX_HOSTS:
            return f"one command may name {MAX_HOSTS} hosts at most."
        args = _arguments(target, addresses=list(private), forwarded=target.forwarded)
        with self._egress.clocks_paused():
            async with self._one_at_a_time(target):
                if (ruling := self._rulings.get(key)) is None:
                    call = replace(self.call, answers=self._answers)
                    ruling = self._rulings[key] = await self._egress.review(NETWORK, args, call)
        return "" if ruling.allowed else ruling.reason

    async def decide_request(self, request: BrokeredRequest) -> str:
        target = request.target
        if len(self._asking) >= MAX_HOSTS and target.host not in self._asking:
            return f"one command may name {MAX_HOSTS} hosts at most."
        if target in self.suspicions:
            self.suspicions[target] = ""
        args = _arguments(
            target,
            method=request.method,
            path=request.path,
            credential=request.credential,
            read_only=request.read_only_host,
            reads=request.reads,
            mutations=list(request.mutations),
            fault=request.fault,
        )
        # An answer covers the command's further reads of the host, but only one write.
        call = replace(self.call, answers=self._answers if request.reads else None)
        if request.body:
            call = replace(call, body=self._shown(request.body))
        together = request.reads and target.host in self._hosts_read
        with self._egress.clocks_paused():
            async with nullcontext() if together else self._one_at_a_time(target):
                ruling = await self._egress.review(HTTP, args, call)
        if ruling.allowed and request.reads:
            self._hosts_read.add(target.host)
        return "" if ruling.allowed else ruling.reason

    async def before_reply(self, request: BrokeredRequest) -> None:
        await self._egress.announce_reply(request, self.call)

    async def failed(self, target: Target, *, blocked: bool) -> None:
        """Records the outcome. A later attempt then gets a decision of its own."""
        conclude = self._egress.context.conclude
        keys = [key for key, ruling in self._rulings.items() if key[0] == target and ruling.allowed]
        for ruling in [self._rulings.pop(key) for key in keys]:
            if conclude:
                with suppress(FuseError):
                    await conclude(ruling, "blocked" if blocked else "error", 0)

    def explain(self, text: str) -> None:
        if self.is_background and self.tag:
            self._egress.tell_later(f"In a background job: {text}")
        elif text[:2000] not in self.blocks and len(self.blocks) < _MAX_BLOCKS:
            self.blocks.append(text[:2000])

    def suspect(self, target: Target, text: str) -> None:
        if len(self.suspicions) < MAX_HOSTS:
            self.suspicions.setdefault(target, text)

    def _one_at_a_time(self, target: Target) -> anyio.Lock:
        """So that a person is asked about a host once."""
        return self._asking.setdefault(target.host, anyio.Lock(fast_acquire=True))

    def _shown(self, body: bytes) -> str:
        # Redacted before it is cut, or the cut could leave half a secret.
        text = self._egress.context.secrets.redact(body[: 16 << 10].decode(errors="replace"))
        start, rest = text[:MAX_SHOWN_BODY], "more"
        # A push or an archive would fill the screen, and move the request off it.
        if start.count("\ufffd") > _MAX_UNREADABLE:
            start, rest = start.partition("\ufffd")[0], "binary data"
        return text if start == text else f"{start}\n[and {rest}: {len(body)} bytes were read]"


def _arguments(target: Target, **others: object) -> Json:
    given = {name: value for name, value in others.items() if value}
    return {"host": target.host, "port": target.port, **given}
