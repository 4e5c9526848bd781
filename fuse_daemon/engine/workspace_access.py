"""What the workspace offers to the other features, which may not import it."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol

from anyio.abc import ByteReceiveStream, ByteSendStream
from msgspec import Struct

from fuse_daemon.core.errors import Forbidden
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import CallContext
from fuse_sandbox.egress.guard import BrokeredRequest, Target

ReplyListener = Callable[[BrokeredRequest, CallContext], Awaitable[None]]


class EgressAccess(Protocol):
    # Each is awaited before a reply from a credential's host enters the sandbox.
    reply_listeners: list[ReplyListener]

    def close_tunnels(self) -> Sequence[Target]:
        """Ends each connection that the broker does not open. The next one is judged anew."""


class Program(Struct, frozen=True):
    """A hook or a repository's MCP server."""

    argv: tuple[str, ...]
    directory: Path
    # Beside those that every command gets.
    variables: Mapping[str, str]
    # What may be shown of it.
    title: str

    __repr__ = object.__repr__  # It holds secrets.


class ProgramResult(Struct, frozen=True):
    code: int
    stdout: str
    stderr: str
    timed_out: bool = False


class ServerProcess(Protocol):
    @property
    def stdin(self) -> ByteSendStream | None: ...

    @property
    def stdout(self) -> ByteReceiveStream | None: ...

    @property
    def stderr(self) -> ByteReceiveStream | None: ...

    @property
    def returncode(self) -> int | None: ...

    async def wait(self) -> int: ...


OpenServer = Callable[[Program], AbstractAsyncContextManager[ServerProcess]]


class WorkspaceAccess(Protocol):
    """A repository may be hostile, so its files are read inside the sandbox."""

    @property
    def root(self) -> Path: ...

    async def read_file(self, path: str, limit: int) -> bytes: ...

    async def run_program(
        self, program: Program, input: bytes, timeout: float, call: CallContext
    ) -> ProgramResult:
        """In the loop's sandbox. The gate judges its connections, and not the program."""

    def open_server(self, program: Program) -> AbstractAsyncContextManager[ServerProcess]:
        """In a sandbox of its own that is built like the loop's."""

    def share_read_only(self, paths: Iterable[Path]) -> None:
        """Lets commands read these folders. Call it before the first request."""


def refuse_unconfined(context: LoopContext) -> None:
    """For a hook or a server, whose command the gate does not judge."""
    if context.read_only() and not context.config.sandbox.enabled:
        raise Forbidden("Mode plan does not run it with the sandbox off, as it could change files.")
