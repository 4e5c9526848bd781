"""A command that goes on between calls. Its output is kept here, so it outlasts the sandbox."""

import math
import re

import anyio

from fuse_daemon.core.errors import BadRequest
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.features.workspace.live_output import LiveOutput
from fuse_daemon.features.workspace.output_text import OutputText
from fuse_sandbox.live import OperationFailed, Sandbox, SandboxEnded
from fuse_sandbox.running import Ran, RunningCall, omission_note
from fuse_sandbox.worker.output import HEAD_BYTES, TAIL_BYTES
from fuse_sandbox.worker.spawn import PIPE, TERMINAL

# A last line that has no end and looks like `>>> `, `(Pdb) ` or `Go on? [y/N] `.
_PROMPT = re.compile(r"(?:[>$#:?)\u203a]|[a-zA-Z]\]|\D%|\n\.\.\.) ?\Z")
_PROMPT_SECONDS = 0.2
_READ_SECONDS = 0.05
_STOP_SECONDS = 5


class BackgroundJob:
    def __init__(self, command: str, directory: str, *, tty: bool, unsandboxed: bool) -> None:
        self.command, self.directory = command, directory
        self.tty, self.unsandboxed = tty, unsandboxed
        # Given once it has outlived the call that started it.
        self.id = 0
        self.ended = anyio.Event()
        # An ended job has neither if its sandbox ended under it.
        self.ran: Ran | None = None
        self.failure: OperationFailed | None = None
        self.stopped = False
        # The input that the next may continue, as the gate needs it.
        self.earlier_input = ""
        self.input_closed = False
        self.recent = ""
        self._head = self._tail = self._log = ""
        self._omitted = self._total = 0
        # Characters printed in all, and when it last got input.
        self._printed = self._answered = 0
        self._running: RunningCall | None = None
        self._started, self._changed = anyio.Event(), anyio.Event()

    @property
    def status(self) -> str:
        if not self.ended.is_set():
            return "is running"
        if self.failure:
            return f"could not start ({self.failure})"
        if self.stopped:
            return "was stopped"
        return f"ended with exit code {self.ran.code}" if self.ran else "ended with its sandbox"

    @property
    def unread(self) -> str:
        note = omission_note(self._omitted, self._total, self._log) if self._omitted else ""
        return _as_on_screen(self._head + note + self._tail)

    @property
    def at_prompt(self) -> bool:
        is_new = self._head and self._printed > self._answered
        return bool(is_new and _PROMPT.search(self.recent[-8:]))

    async def run(self, sandbox: Sandbox, secrets: Secrets) -> None:
        text = OutputText(secrets)

        async def follow(running: RunningCall) -> None:
            self._running = running
            self._started.set()
            while output := await running.read():
                self._log = output.log
                self._total += len(output.head) + output.omitted + len(output.tail)
                self._add(text.add(output))
                await running.ends_within(_READ_SECONDS)

        try:
            stdin = TERMINAL if self.tty else PIPE
            self.ran = await sandbox.run(self.command, self.directory, math.inf, follow, stdin)
        except OperationFailed as failure:
            self.failure = failure
        except SandboxEnded:
            pass
        finally:
            self._add(text.finish())
            for event in (self._started, self.ended, self._changed):
                event.set()

    async def write(self, text: str) -> None:
        if self.ended.is_set() or not self._running:
            raise BadRequest(f"Job {self.id} {self.status}, so it takes no input.")
        self._answered = self._printed
        # The gate reads a carriage return as the end of a line, as a terminal does.
        text = text.replace("\r\n", "\n")
        await self._running.write((text if self.tty else text.replace("\r", "\n")).encode())

    async def stop(self) -> None:
        with anyio.move_on_after(_STOP_SECONDS, shield=True):
            await self._started.wait()
            if self._running and not self.ended.is_set():
                self.stopped = True
                await self._running.kill()
                await self.ended.wait()

    async def wait(self, live: LiveOutput, silence: float = math.inf) -> None:
        """Until it ends, shows a new prompt, or has printed nothing for `silence` seconds."""
        shown = self._printed
        while not self.ended.is_set():
            self._changed = changed = anyio.Event()
            with anyio.move_on_after(_PROMPT_SECONDS if self.at_prompt else silence):
                if self._printed == shown:
                    await changed.wait()
            if self._printed == shown:
                break
            with anyio.move_on_after(live.pause):
                await self.ended.wait()
            new, shown = self.recent[shown - self._printed :], self._printed
            if not self.ended.is_set():
                await live.publish(new)

    def take_output(self) -> str:
        text, self._head, self._tail, self._omitted = self.unread, "", "", 0
        return text

    def _add(self, text: str) -> None:
        room = HEAD_BYTES - len(self._head)
        self._head, tail = self._head + text[:room], self._tail + text[room:]
        self._tail, self._omitted = tail[-TAIL_BYTES:], self._omitted + len(tail[:-TAIL_BYTES])
        self.recent = (self.recent + text)[-TAIL_BYTES:]
        self._printed += len(text)
        self._changed.set()


def _as_on_screen(text: str) -> str:
    """Keeps the last state of a progress bar, which draws over itself after a carriage return."""
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
