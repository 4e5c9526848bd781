"""What the workspace offers to the other features, which may not import it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol


class WorkspaceAccess(Protocol):
    """A repository may be hostile, so its files are read inside the sandbox."""

    @property
    def root(self) -> Path: ...

    async def read_file(self, path: str, limit: int) -> bytes: ...

    async def list_directory(self, path: str) -> list[str]: ...

    def share_read_only(self, paths: Iterable[Path]) -> None:
        """Lets commands read these folders. Call it before the first request."""
