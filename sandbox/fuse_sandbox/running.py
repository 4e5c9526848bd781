"""A request that the worker is serving, and what a command has printed."""

from collections import deque
from collections.abc import Awaitable, Callable

import anyio
from msgspec import Struct

from fuse_sandbox.worker.output import HEAD_BYTES, MAX_LOG_BYTES, TAIL_BYTES


class Ran(Struct, frozen=True):
    output: str
    code: int
    timed_out: bool = False
    # The file in which a background job's output goes on.
    job_log: str = ""
    # What the caller has to add about the sandbox.
    notes: tuple[str, ...] = ()
    # The offsets in `output` at which text was left out: before and after the note on it.
    cut: tuple[int, int] | None = None


class NewOutput(Struct, frozen=True):
    """What a command has printed since the last read."""

    head: bytes
    omitted: int
    tail: bytes
    # The file that holds the output, if any does.
    log: str


class RunningCall:
    """The worker sends output only on request, so the reader sets the pace."""

    def __init__(self, send: Callable[[str, object], Awaitable[None]]) -> None:
        self.done = anyio.Event()
        # The final reply. It stays empty if the sandbox ends first.
        self.fields: list[bytes] = []
        self._send = send
        # The one that was asked for, and the rest that comes when the command ends.
        self._unread: deque[NewOutput] = deque(maxlen=2)
        self._news = anyio.Event()

    async def ends_within(self, seconds: float) -> bool:
        with anyio.move_on_after(seconds):
            await self.done.wait()
        return self.done.is_set()

    async def read(self) -> NewOutput | None:
        """Waits for output. Nothing once the command has ended and all is read."""
        if not self._unread and not self.done.is_set():
            self._news = anyio.Event()
            await self._send("read", ())
            await self._news.wait()
        return self._unread.popleft() if self._unread else None

    async def write(self, data: bytes) -> None:
        await self._send("input", data)

    async def kill(self) -> None:
        await self._send("kill", ())

    def result(self, timed_out: bool = False) -> Ran:
        """Raises ValueError if the final reply is not that of a command that ran."""
        _, facts, head, tail, path = self.fields
        code, total, held = map(int, facts.split())
        printed = _excerpt(total, head, tail, path)
        job_log = printed.log if held and not timed_out else ""
        if not printed.omitted:
            return Ran(_text(printed.head + printed.tail), code, timed_out, job_log)
        start = _text(printed.head)
        note = omission_note(printed.omitted, total, printed.log)
        cut = len(start), len(start + note)
        return Ran(start + note + _text(printed.tail), code, timed_out, job_log, cut=cut)

    def receive(self, fields: list[bytes]) -> None:
        """Raises ValueError if the worker broke the protocol."""
        if fields[0] == b"output":
            _, total, head, tail, path = fields
            self._unread.append(_excerpt(int(total), head, tail, path))
            self._news.set()
        else:
            self.fields = fields
            self.end()

    def end(self) -> None:
        self.done.set()
        self._news.set()


def omission_note(omitted: int, total: int, log: str) -> str:
    part = "All output is" if total <= MAX_LOG_BYTES else f"The first {MAX_LOG_BYTES >> 20} MiB are"
    where = f" {part} in {log}" if log else ""
    return f"\n[{omitted} bytes left out.{where}]\n"


def _excerpt(total: int, head: bytes, tail: bytes, path: bytes) -> NewOutput:
    head, tail = head[:HEAD_BYTES], tail[-TAIL_BYTES:]
    return NewOutput(head, max(0, total - len(head) - len(tail)), tail, _text(path[:4096]))


def _text(data: bytes) -> str:
    return data.decode(errors="replace").replace("\0", "\ufffd")
