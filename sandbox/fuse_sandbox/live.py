"""A long-lived sandbox with a worker inside. Nothing that the worker says is trusted."""

import itertools
import marshal
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import anyio
from anyio.abc import Process, TaskStatus
from anyio.streams.buffered import BufferedByteReceiveStream
from msgspec import Struct

from fuse_sandbox import cgroup
from fuse_sandbox.child import Script, children
from fuse_sandbox.clock import Clock
from fuse_sandbox.diagnosis import diagnose
from fuse_sandbox.process import keep_start, open_process, system_program
from fuse_sandbox.running import Ran, RunningCall
from fuse_sandbox.spec import MAX_PROCESSES, SandboxError, Spec
from fuse_sandbox.worker import frames
from fuse_sandbox.worker.spawn import NO_INPUT

_MODULES = (
    *("frames", "socket_passing", "output", "processes", "terminals", "spawn"),
    *("files", "diff", "lookalikes", "nearest", "save", "edit", "chunks", "patch"),
    *("globs", "ignored", "walk", "search"),
    "serve",
)
_START_SECONDS = 30
_GRACE_SECONDS = 5
_CHANGE_SECONDS = 30
_MAX_CALLS = 64
_BROKEN = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)
# Marks the processes of each command that this task runs. See `egress/owners.py`.
COMMAND_TAG = ContextVar("command_tag", default=0)

T = TypeVar("T")
Follow = Callable[[RunningCall], Awaitable[None]]


class OperationFailed(SandboxError):
    def __init__(self, number: int, text: str) -> None:
        super().__init__(text)
        # An errno, or 0 if the text is a whole explanation.
        self.number = number


class SandboxEnded(SandboxError):
    def __init__(self) -> None:
        super().__init__("The sandbox ended during this call, with its background jobs. Try again.")


class Job(Struct, frozen=True):
    pid: int
    command: str


class Sandbox:
    """Start it with `await tasks.start(sandbox.serve)`."""

    # Whether this process has ever started one at the full level.
    has_worked: ClassVar[bool] = False

    def __init__(self, spec: Spec, scratch: Path) -> None:
        self.spec = spec
        self.alive = False
        # As the host numbers it.
        self.worker_pid = 0
        self._scratch = scratch
        self._variables = spec.variables()
        self._process: Process | None = None
        self._numbers = itertools.count(1)
        self._calls: dict[int, RunningCall] = {}
        self._slots = anyio.Semaphore(_MAX_CALLS, fast_acquire=True)
        self._sending = anyio.Lock(fast_acquire=True)
        self._reading = anyio.CancelScope()
        self._ended = anyio.Event()

    @property
    def has_processes(self) -> bool:
        """Asks the kernel, as the worker is not trusted. In doubt, the answer is yes."""
        return children(self.worker_pid) != []

    async def serve(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        settings = (system_program("bash"), str(self._scratch), str(MAX_PROCESSES))
        script = Script(_MODULES, settings, init=True)
        complaint = bytearray()
        started = False
        try:
            async with open_process(self.spec, script, variables=self._variables) as process:
                assert process.stdout
                assert process.stderr
                self._process = process
                replies = BufferedByteReceiveStream(process.stdout)
                with anyio.move_on_after(_START_SECONDS):
                    started = await _receive(replies) == (0, [b"ready"])
                    if not started:
                        await keep_start(process.stderr, complaint)
                if started:
                    self.alive, self.worker_pid = True, process.pid
                    if self.spec.enabled:
                        Sandbox.has_worked |= self.spec.level == "full"
                        self.worker_pid = (children(process.pid) or [0])[0]
                    async with cgroup.bounding(self.worker_pid if self.spec.enabled else 0):
                        task_status.started()
                        await self._relay(process, replies)
        finally:
            self._ended.set()
        if not started:
            raise diagnose(complaint.decode(errors="replace"))

    async def aclose(self) -> None:
        """Returns when every process inside has ended."""
        self._reading.cancel()
        await self._ended.wait()

    async def run(
        self,
        command: str,
        directory: str | None = None,
        timeout: float | Clock = 120,
        follow: Follow | None = None,
        stdin: str = NO_INPUT,
        variables: Mapping[str, str] | None = None,
    ) -> Ran:
        """`follow` gets the command as it starts, to read its output and write its input."""
        if moves := [f"{to}<&{given}-" for to, given in enumerate(self.spec.stdio)]:
            command = f"exec {' '.join(moves)}; {command}"
        clock = timeout if isinstance(timeout, Clock) else Clock(timeout)
        environment = {**self._variables, **(variables or {})}
        arguments = (command, directory or ".", environment, stdin, COMMAND_TAG.get())
        call = await self._call("run", arguments, clock, follow)
        return self._parse(lambda: call.result(clock.expired))

    async def operate(self, operation: str, *arguments: object, timeout: float = 60) -> bytes:
        """Runs one of the worker's file operations. May raise TimeoutError."""
        return (await self.reply_to(operation, *arguments, timeout=timeout) or [b""])[0]

    async def reply_to(self, operation: str, *arguments: object, timeout: float) -> list[bytes]:
        """Like `operate`, with every field of the reply."""
        clock = Clock(timeout)
        try:
            return (await self._call(operation, (self._variables, *arguments), clock)).fields[1:]
        except OperationFailed:
            if clock.expired:
                raise TimeoutError from None
            raise

    async def jobs(self) -> list[Job]:
        lines = (await self.operate("jobs", timeout=_GRACE_SECONDS)).decode(errors="replace")
        pairs = [line.partition(" ") for line in lines.split("\n")[:200] if line]
        return self._parse(lambda: [Job(int(pid), command[:200]) for pid, _, command in pairs])

    async def _call(
        self, operation: str, arguments: object, clock: Clock, follow: Follow | None = None
    ) -> RunningCall:
        async with self._slots:
            number = next(self._numbers)
            call = self._calls[number] = RunningCall(partial(self._send, number))
            try:
                await self._send(number, operation, arguments)
                with clock.running():
                    if follow:
                        await follow(call)
                    await call.done.wait()
                # The time may run out while `follow` takes the last output.
                clock.expired &= not call.done.is_set()
            finally:
                if not call.done.is_set():
                    await self._stop(call, operation)
                del self._calls[number]
        if not call.fields:
            raise SandboxEnded
        status, *fields = call.fields
        if status != b"ok":
            raise self._parse(
                lambda: OperationFailed(int(fields[0]), fields[1][:8000].decode(errors="replace"))
            )
        return call

    async def _stop(self, call: RunningCall, operation: str) -> None:
        # Killing a change could leave it half made.
        patience = _CHANGE_SECONDS if operation in ("write", "edit", "patch") else 0
        with anyio.move_on_after(patience + _GRACE_SECONDS, shield=True):
            with anyio.move_on_after(patience):
                await call.done.wait()
            await call.kill()
            await call.done.wait()
        if not call.done.is_set():
            self._abandon()

    async def _send(self, number: int, operation: str, arguments: Any) -> None:
        request = marshal.dumps((number, operation, arguments))
        # Half a request would garble all that follow.
        with anyio.move_on_after(_START_SECONDS, shield=True), suppress(*_BROKEN):
            async with self._sending:
                if self.alive and self._process and self._process.stdin:
                    await self._process.stdin.send(len(request).to_bytes(4) + request)
                    return
        self._abandon()

    async def _relay(self, process: Process, replies: BufferedByteReceiveStream) -> None:
        try:
            with self._reading, suppress(ValueError):
                while (reply := await _receive(replies)) and (call := self._calls.get(reply[0])):
                    call.receive(reply[1])
        finally:
            self._abandon()
            # The worker ends its offspring itself, which matters where no namespace does.
            with anyio.move_on_after(_GRACE_SECONDS, shield=True), suppress(*_BROKEN):
                assert process.stdin
                await process.stdin.aclose()
                await process.wait()

    def _abandon(self) -> None:
        self.alive = False
        self._reading.cancel()
        for call in self._calls.values():
            call.end()

    def _parse(self, parse: Callable[[], T]) -> T:
        try:
            return parse()
        except (ValueError, IndexError):
            self._abandon()
            raise SandboxEnded from None


async def _receive(replies: BufferedByteReceiveStream) -> tuple[int, list[bytes]] | None:
    """Reads the worker's next reply. It is empty if the worker ended or broke the protocol."""
    with suppress(anyio.IncompleteRead, ValueError, *_BROKEN):
        size = int.from_bytes(await replies.receive_exactly(4))
        if size <= frames.MAX_FRAME:
            return frames.decode(await replies.receive_exactly(size))
    return None
