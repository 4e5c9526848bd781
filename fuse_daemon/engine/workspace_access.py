"""What the workspace offers to the other features, which may not import it."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import Protocol

from fuse_daemon.engine.tool import CallContext
from fuse_sandbox.egress.guard import BrokeredRequest, Target

ReplyListener = Callable[[BrokeredRequest, CallContext], Awaitable[None]]


class EgressAccess(Protocol):
    # Each is awaited before a reply from a credential's host enters the sandbox.
    reply_listeners: list[ReplyListener]

    def close_tunnels(self) -> Sequence[Target]:
        """Ends each connection that the broker does not open. The next one is judged anew."""


class WorkspaceAccess(Protocol):
    """A repository may be hostile, so its files are read inside the sandbox."""

    @property
    def root(self) -> Path: ...

    async def read_file(self, path: str, limit: int) -> bytes: ...

    async def list_directory(self, path: str) -> list[str]: ...

    def share_read_only(self, paths: Iterable[Path]) -> None:
        """Lets commands read these folders. Call it before the first request."""
