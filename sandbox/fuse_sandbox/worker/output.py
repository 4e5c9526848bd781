"""A command's output, capped as it is read."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

HEAD_BYTES = 10_000
TAIL_BYTES = 20_000
MAX_LOG_BYTES = 16 << 20
MAX_LOGS = 16


class Logs:
    """The newest output files in the scratch directory."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._paths: list[str] = []

    def create(self) -> tuple[str, int]:
        path = f"{self._scratch}/output-{os.urandom(4).hex()}.log"
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._paths.append(path)
        if len(self._paths) > MAX_LOGS and os.path.isfile(oldest := self._paths.pop(0)):
            os.unlink(oldest)
        return path, descriptor


class Excerpt:
    """The start and the end of a stream."""

    def __init__(self) -> None:
        self.head = self.tail = b""
        self.total = 0

    def add(self, chunk: bytes) -> None:
        room = HEAD_BYTES - len(self.head)
        self.head += chunk[:room]
        self.tail = (self.tail + chunk[room:][-TAIL_BYTES:])[-TAIL_BYTES:]
        self.total += len(chunk)


class Output:
    """It never makes a command wait for its reader, who gets an excerpt after falling behind."""

    def __init__(self, logs: Logs, send: "Callable[[list[bytes]], None]") -> None:
        self.whole = Excerpt()
        self.path = ""
        # Whether someone reads it while the command runs.
        self.followed = False
        self._logs, self._send = logs, send
        self._unread = Excerpt()
        self._wanted = False
        self._log: int | None = None
        self._spilled = False

    def add(self, chunk: bytes) -> None:
        if self.whole.total + len(chunk) > HEAD_BYTES + TAIL_BYTES:
            self.spill()
        self._record(chunk[: max(0, MAX_LOG_BYTES - self.whole.total)])
        self.whole.add(chunk)
        self._unread.add(chunk)
        if self._wanted:
            self._send_unread()

    def request(self) -> None:
        """Sends what is unread, as soon as there is any."""
        self.followed = self._wanted = True
        self._send_unread()

    def finish(self) -> None:
        """Sends the rest. What a process that outlives the command prints goes to the file only."""
        if self.followed:
            self._send_unread()
        self._wanted = False

    def spill(self) -> None:
        """From now on the output also goes to a file."""
        if not self._spilled:
            self._spilled = True
            try:
                self.path, self._log = self._logs.create()
            except OSError:
                return
            self._record(self.whole.head + self.whole.tail)

    def close(self) -> None:
        if self._log is not None:
            os.close(self._log)
            self._log = None

    def _send_unread(self) -> None:
        if (unread := self._unread).total:
            self._unread, self._wanted = Excerpt(), False
            path = os.fsencode(self.path)
            self._send([b"output", b"%d" % unread.total, unread.head, unread.tail, path])

    def _record(self, data: bytes) -> None:
        if data and self._log is not None:
            try:
                os.write(self._log, data)
            except OSError:
                self.path = ""
                self.close()


class OperationReply:
    """What a file operation's process writes."""

    def __init__(self, limit: int) -> None:
        self.data = bytearray()
        self._limit = limit

    def add(self, chunk: bytes) -> None:
        self.data += chunk[: self._limit - len(self.data)]

    def close(self) -> None:
        pass
