"""Changes several files of a real git directory as one step, even if the daemon is killed.

One fuse process writes to a repository at a time. Meanwhile a watchdog waits beside it. If the
writer dies, the watchdog finishes the renames that it had announced, and removes its other locks.
"""

import fcntl
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from fuse_sandbox.git import GitError
from fuse_sandbox.git.folder import Folder, Lock

_TURN_SECONDS = 60
_FOLDERS_WITH_LOCKS = ("refs", "logs", "info", "rebase-merge", "rebase-apply", "sequencer")
# Python starts only if the pipe closes before the line `done`.
_WATCHDOG = 'while read -r line; do last=$line; done; [ "$last" = done ] || exec "$@" "$last"'
_FINISH = (
    f"import sys; sys.path.append({str(Path(__file__).resolve().parents[2])!r}); "
    f"from {__name__} import finish; finish(*sys.argv[1:])"
)


@contextmanager
def turn(common: Folder) -> Iterator[int]:
    """Waits until no other fuse uses the repository. Yields the descriptor that holds the lock."""
    fd = os.open(".", os.O_RDONLY, dir_fd=common.fd)
    deadline = time.monotonic() + _TURN_SECONDS
    try:
        while not _take(fd):
            if time.monotonic() > deadline:
                raise GitError(f"another fuse has been writing to it for {_TURN_SECONDS} s")
            time.sleep(0.005)
        yield fd
    finally:
        os.close(fd)


def _take(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # NFS cannot lock a directory. Git's own locks still hold.
    return True


class Writer:
    def __init__(self, pipe: int) -> None:
        self._pipe = pipe

    def commit(self, locks: Sequence[tuple[str, Lock]]) -> None:
        """Renames filled locks in order. Each comes with its name in the git directory."""
        self.announce(" ".join(name for name, _ in locks))
        try:
            for _, lock in locks:
                lock.rename()
        finally:
            self.announce("")

    def announce(self, line: str) -> None:
        os.write(self._pipe, os.fsencode(f"{line}\n"))


@contextmanager
def writing(own: Folder, common: Folder) -> Iterator[Writer]:
    python = [os.path.realpath(sys.executable), "-IS", "-c", _FINISH, own.path, common.path]
    with (
        turn(common) as held,
        subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "fuse-git-watchdog", *map(str, python)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={},
            pass_fds=[held],
            start_new_session=True,
        ) as watchdog,
    ):
        assert watchdog.stdin
        writer = Writer(watchdog.stdin.fileno())
        yield writer
        writer.announce("done")


def finish(own_path: str, common_path: str, announced: str) -> None:
    with closing(Folder(Path(own_path))) as own, closing(Folder(Path(common_path))) as common:
        for name in filter(None, announced.split(" ")):
            folder = common if name.startswith("refs/") else own
            if folder.is_locked_by_fuse(name):
                folder.move(f"{name}.lock", name)
        remove_own_locks(own, common)


def remove_own_locks(*folders: Folder) -> None:
    """Those of a fuse that died. Call it during this process's turn."""
    for folder in folders:
        for name in locked_names(folder):
            if folder.is_locked_by_fuse(name):
                folder.remove(f"{name}.lock")


def locked_names(folder: Folder) -> list[str]:
    names = list(folder.entries("."))
    for top in _FOLDERS_WITH_LOCKS:
        with suppress(GitError):
            names += folder.walk(top)
    return [name.removesuffix(".lock") for name in names if name.endswith(".lock")]
