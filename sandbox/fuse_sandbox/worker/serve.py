"""The worker: starts a process for each request, and relays what it prints.

Requests come from the daemon on stdin, and replies go to stdout. It ends, and with it every
process in the sandbox, when stdin closes.
"""

import _signal  # type: ignore[import-not-found]
import marshal
import os
import select
import sys
import time

from fuse_sandbox.worker.edit import edit, write
from fuse_sandbox.worker.files import Refusal, read_bytes, read_lines
from fuse_sandbox.worker.frames import MAX_FRAME, encode
from fuse_sandbox.worker.output import Logs, OperationReply, Output
from fuse_sandbox.worker.patch import patch
from fuse_sandbox.worker.processes import (
    children,
    command_line,
    harden,
    identifiers,
    kill,
    kill_command,
    kill_offspring,
    open_to_monitor,
    tag_next_command,
)
from fuse_sandbox.worker.search import grep, list_directory, names
from fuse_sandbox.worker.socket_passing import open_channel, pass_new_socket
from fuse_sandbox.worker.spawn import JobInput, spawn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# With the modules that each needs, loaded before the fork so that they load once.
_OPERATIONS: "dict[str, tuple[Callable[..., list[bytes]], tuple[str, ...]]]" = {
    "read_bytes": (read_bytes, ()),
    "read_lines": (read_lines, ()),
    "names": (names, ()),
    "write": (write, ("difflib",)),
    "edit": (edit, ("difflib",)),
    "patch": (patch, ("difflib",)),
    "list_directory": (list_directory, ("re", "subprocess")),
    "grep": (grep, ("re", "subprocess")),
}
_CHUNK = 1 << 16
_TICK_MILLISECONDS = 100


class Worker:
    def __init__(self, bash: str, scratch: str, max_processes: int) -> None:
        self._bash, self._max_processes = bash, max_processes
        self._directory = os.getcwd()
        self._logs = Logs(scratch)
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[], object]] = {}
        self._sinks: dict[int, Output | OperationReply] = {}
        # By process: the request's number, its pipe and what it printed.
        self._running: dict[int, tuple[int, int, Output | OperationReply]] = {}
        self._inputs: dict[int, JobInput] = {}
        self._has_children = False
        self._overrun = False

    def watch(self, descriptor: int, handler: "Callable[[], object]") -> None:
        self._handlers[descriptor] = handler
        self._poll.register(descriptor, select.POLLIN)

    def serve(self) -> None:
        wake, waker = os.pipe()
        os.set_blocking(waker, False)
        _signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)
        # Process 1 gets only the signals that it handles.
        _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
        self.watch(wake, lambda: self._reap(wake))
        self.watch(0, self._request)
        _send(encode(0, [b"ready"]))
        # The kernel exempts root from the limit on processes.
        counting = os.getpid() == 1 and os.getuid() == 0
        next_census = 0.0
        try:
            while True:
                census = counting and self._has_children
                unwritten = [each for each in self._inputs.values() if each.pending]
                events = self._poll.poll(_TICK_MILLISECONDS if census or unwritten else None)
                for job_input in unwritten:
                    job_input.flush()
                if census and (not events or time.monotonic() > next_census):
                    next_census = time.monotonic() + _TICK_MILLISECONDS / 1000
                    if len(identifiers()) > self._max_processes:
                        self._overrun = kill(-1)
                # One at a time: a handler may close a descriptor, and the next reuse its number.
                if events:
                    descriptor = events[0][0]
                    self._poll.unregister(descriptor)
                    self._poll.register(descriptor, select.POLLIN)
                    self._handlers[descriptor]()
        except (EOFError, BrokenPipeError):
            for pid in self._running:
                kill(-pid)
            if os.getpid() != 1:
                kill_offspring()

    def _request(self) -> None:
        number, operation, arguments = marshal.loads(_receive(int.from_bytes(_receive(4))))
        try:
            if operation == "run":
                self._run(number, *arguments)
            elif operation in ("kill", "read", "input"):
                self._control(number, operation, arguments)
            elif operation == "jobs":
                jobs = [pid for pid in children() if pid not in self._running][:200]
                lines = (b"%d %s" % (pid, command_line(pid)) for pid in jobs)
                _send(encode(number, [b"ok", b"\n".join(lines)]))
            else:
                self._operate(number, operation, *arguments)
        except (OSError, ValueError) as error:
            if isinstance(error, BlockingIOError) and os.getpid() == 1:
                # At the limit, not even a command that ends the others could start.
                kill(-1)
                error = OSError("too many processes were running, so all were ended; try again")
            _send(encode(number, _failure(error)))

    def _control(self, number: int, operation: str, data: bytes) -> None:
        """Acts on a request that is being served. It gets no reply of its own."""
        for pid, (running, _, sink) in self._running.items():
            if running != number:
                continue
            if operation == "kill":
                kill_command(pid)
            elif operation == "read" and isinstance(sink, Output):
                sink.request()
            elif operation == "input" and number in self._inputs:
                self._inputs[number].add(data)

    def _run(
        self,
        number: int,
        command: str,
        directory: str,
        variables: dict[str, str],
        stdin: str,
        tag: int,
    ) -> None:
        if sys.platform == "linux":
            tag_next_command(tag)
        os.chdir(self._directory)
        os.chdir(directory)
        pid, pipe, job_input = spawn(self._bash, command, variables, stdin)
        output = Output(self._logs, lambda fields: _send(encode(number, fields)))
        if job_input:
            self._inputs[number], output.followed = job_input, True
        self._follow(pid, number, pipe, output)

    def _operate(
        self, number: int, operation: str, variables: dict[str, str], *arguments: object
    ) -> None:
        function, modules = _OPERATIONS[operation]
        for module in modules:
            __import__(module)
        os.chdir(self._directory)
        pipe, end = os.pipe()
        try:
            pid = os.fork()
        except OSError:
            os.close(pipe)
            os.close(end)
            raise
        if pid:
            os.close(end)
            self._follow(pid, number, pipe, OperationReply(MAX_FRAME))
            return
        try:
            os.setsid()
            os.dup2(end, 1)
            os.close(0)
            if function in (write, edit, patch):
                open_to_monitor()
            # A search asks git, which must find the same settings as in a command.
            os.environ.update(variables)
            try:
                fields = [b"ok", *function(*arguments)]
            except (OSError, ValueError, Refusal) as error:
                fields = _failure(error)
            _send(encode(number, fields))
            os._exit(0)
        finally:
            os._exit(1)

    def _follow(self, pid: int, number: int, pipe: int, sink: Output | OperationReply) -> None:
        os.set_blocking(pipe, False)
        self._running[pid] = (number, pipe, sink)
        self._sinks[pipe] = sink
        self._has_children = True
        self.watch(pipe, lambda: self._drain(pipe))

    def _drain(self, pipe: int) -> bool:
        """Whether more may be waiting."""
        try:
            chunk = os.read(pipe, _CHUNK)
        except BlockingIOError:
            return False
        except OSError:
            chunk = b""  # This is how a terminal ends.
        if chunk:
            self._sinks[pipe].add(chunk)
            return True
        self._sinks.pop(pipe).close()
        self._poll.unregister(pipe)
        os.close(pipe)
        return False

    def _reap(self, wake: int) -> None:
        os.read(wake, _CHUNK)
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] in self._running:
                    self._finish(*self._running.pop(ended[0]), os.waitstatus_to_exitcode(ended[1]))
        except ChildProcessError:
            self._has_children = False

    def _finish(self, number: int, pipe: int, sink: Output | OperationReply, code: int) -> None:
        if job_input := self._inputs.pop(number, None):
            job_input.close()
        # Bounded, as a background job may go on printing.
        for _ in range(32):
            if self._sinks.get(pipe) is not sink or not self._drain(pipe):
                break
        if isinstance(sink, OperationReply):
            stopped = [b"error", b"0", b"The operation was stopped before it finished."]
            _send(encode(number, stopped) if code else bytes(sink.data))
            return
        if self._overrun:
            sink.add(b"\nStopped: more than %d processes were running.\n" % self._max_processes)
            self._overrun = False
        held = self._sinks.get(pipe) is sink
        if held:
            sink.spill()
        sink.finish()
        whole = sink.whole
        facts = b"%d %d %d" % (code if code >= 0 else 128 - code, whole.total, held)
        _send(encode(number, [b"ok", facts, whole.head, whole.tail, os.fsencode(sink.path)]))


def _failure(error: Exception) -> list[bytes]:
    number = getattr(error, "errno", 0) or 0
    text = os.strerror(number) if number else str(error)
    return [b"error", b"%d" % number, text.encode(errors="replace")]


def _receive(size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        chunk = os.read(0, size - len(data))
        if not chunk:
            raise EOFError
        data += chunk
    return bytes(data)


def _send(frame: bytes) -> None:
    rest = memoryview(frame)
    while rest:
        rest = rest[os.write(1, rest) :]


def main(argv: list[str]) -> None:
    bash, scratch, max_processes = argv[-3:]
    harden(int(max_processes))
    worker = Worker(bash, scratch, int(max_processes))
    if argv[0].startswith("--channel="):
        channel = open_channel(argv[0])
        worker.watch(channel.fileno(), lambda: pass_new_socket(channel))
    worker.serve()
    sys.stderr.flush()
    os._exit(0)
