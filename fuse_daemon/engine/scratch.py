"""A loop's scratch directory, which lives as long as the loop is open."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import anyio

from fuse_daemon.core.errors import Unavailable
from fuse_daemon.engine.extension import LoopExtension


class Scratch(LoopExtension):
    """Each holder of a loop makes its own directory, and removes only that one."""

    def __init__(self, fuse_home: Path, loop_id: str) -> None:
        # The same name each time where it can be, as the model remembers it.
        self.path = fuse_home / "tmp" / loop_id
        try:
            try:
                self.path.mkdir(0o700, parents=True)
            except FileExistsError:
                # Another holder's, who may not yet know of the takeover.
                self.path = self.path.with_suffix(f".{os.urandom(4).hex()}")
                self.path.mkdir(0o700)
        except OSError as error:
            raise Unavailable(
                f"Cannot create {self.path}: {error.strerror}. "
                "Make room there, or set FUSE_HOME to a directory that you can write."
            ) from None

    async def aclose(self) -> None:
        try:
            self.path.rmdir()
        except OSError:
            await anyio.to_thread.run_sync(remove_tree, self.path)


def remove_leftovers(fuse_home: Path, loop_id: str) -> None:
    """Removes the scratch directories that a crash left behind."""
    for path in (fuse_home / "tmp").glob(f"{loop_id}*"):
        remove_tree(path)


def remove_tree(path: Path) -> None:
    """Removes a tree, with the read-only directories that some tools leave."""
    with suppress(OSError):
        path.chmod(0o700)
        for parent, names, _ in os.walk(path):
            for name in names:
                if not os.path.islink(directory := os.path.join(parent, name)):
                    os.chmod(directory, 0o700)
    shutil.rmtree(path, ignore_errors=True)
