"""Starts a command with no input, with a pipe for input, or on a terminal."""

import _signal  # type: ignore[import-not-found]
import os

from fuse_sandbox.worker.processes import kill
from fuse_sandbox.worker.terminals import monitor, open_terminal, start_on

NO_INPUT, PIPE, TERMINAL = "none", "pipe", "terminal"
INTERRUPT, END_OF_INPUT = b"\x03", b"\x04"


class JobInput:
    """What was typed for a job. It waits here until the job reads it."""

    def __init__(self, leader: int, descriptor: int, terminal: int | None) -> None:
        self.pending = b""
        self._leader, self._terminal = leader, terminal
        self._descriptor: int | None = descriptor
        self._ending = False
        os.set_blocking(descriptor, False)

    def add(self, data: bytes) -> None:
        """On a pipe, Ctrl+C and Ctrl+D do what a terminal would make of them."""
        if self._terminal is None and data == INTERRUPT:
            kill(-self._leader, _signal.SIGINT)
        elif self._terminal is None and data.endswith(END_OF_INPUT):
            self.pending, self._ending = self.pending + data[:-1], True
        else:
            self.pending += data
        self.flush()

    def flush(self) -> None:
        try:
            while self.pending and self._descriptor is not None:
                self.pending = self.pending[os.write(self._descriptor, self.pending) :]
        except BlockingIOError:
            return
        except OSError:
            pass
        self.pending = b""
        if self._ending:
            self.close()

    def close(self) -> None:
        for descriptor in (self._descriptor, self._terminal):
            if descriptor is not None:
                os.close(descriptor)
        self._descriptor = self._terminal = None


def spawn(
    bash: str, command: str, variables: dict[str, str], stdin: str
) -> tuple[int, int, JobInput | None]:
    """The process, the descriptor that its output comes from, and its input."""
    output, far_output = open_terminal() if stdin == TERMINAL else os.pipe()
    opened, kept = [output, far_output], []
    try:
        source: tuple[object, ...] = (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)
        printed_to = far_output
        if stdin == TERMINAL:
            opened.append(os.dup(output))
            # Opened by name in the new session, it becomes the controlling terminal.
            source, printed_to = (os.POSIX_SPAWN_OPEN, 0, os.ttyname(far_output), os.O_RDWR, 0), 0
        elif stdin == PIPE:
            opened += os.pipe()
            source = (os.POSIX_SPAWN_DUP2, opened[-2], 0)
        argv = ["bash", "--noprofile", "--norc", "-c", "--", command]
        if stdin == TERMINAL and monitor:
            pid = start_on(far_output, bash, argv, variables)
        else:
            pid = os.posix_spawn(
                bash,
                argv,
                variables,
                file_actions=[source, *((os.POSIX_SPAWN_DUP2, printed_to, to) for to in (1, 2))],
                setsid=True,
                setsigdef=(_signal.SIGPIPE, _signal.SIGXFSZ),
            )
        if stdin == NO_INPUT:
            kept = [output]
            return pid, output, None
        # The far end of a terminal stays open, or a job that redirects its streams would hang up.
        terminal = far_output if stdin == TERMINAL else None
        kept = [output, opened[-1], *([] if terminal is None else [terminal])]
        return pid, output, JobInput(pid, opened[-1], terminal)
    finally:
        for descriptor in opened:
            if descriptor not in kept:
                os.close(descriptor)
