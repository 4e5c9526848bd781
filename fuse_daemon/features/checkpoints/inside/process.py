"""Runs git. Streams are files in memory, so several processes can run side by side."""

import os
from collections.abc import Iterable
from io import BufferedRandom


class CheckpointFailure(Exception):
    """Its message is for the user."""


class GitFailure(CheckpointFailure):
    pass


class GitProcess:
    def __init__(self, argv: list[str], environment: dict[str, str], stdin: bytes) -> None:
        self._streams = [_anonymous_file() for _ in range(3)]
        self._streams[0].write(stdin)
        self._streams[0].seek(0)
        actions = [(os.POSIX_SPAWN_DUP2, s.fileno(), n) for n, s in enumerate(self._streams)]
        self._pid = os.posix_spawn(argv[0], argv, environment, file_actions=actions)

    def output(self, succeeds: tuple[int, ...] = (0,), limit: int = -1) -> bytes:
        code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        with self._streams[0], self._streams[1] as out, self._streams[2] as errors:
            out.seek(0)
            errors.seek(0)
            if code not in succeeds:
                cause = " ".join(errors.read(300).decode(errors="replace").split())
                raise GitFailure(f"git failed: {cause or f'exit status {code}'}")
            return out.read(limit)


def wait_for_all(processes: Iterable[GitProcess]) -> None:
    """Raises the first failure, once none of them writes any more."""
    failures = []
    for process in processes:
        try:
            process.output()
        except GitFailure as failure:
            failures.append(failure)
    if failures:
        raise failures[0]


def _anonymous_file() -> BufferedRandom:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("git"), "w+b")
    import tempfile

    return tempfile.TemporaryFile()


def split(listing: bytes) -> list[str]:
    return os.fsdecode(listing).split("\0")[:-1]


def joined(items: Iterable[str], end: str = "\0") -> bytes:
    return os.fsencode(end.join([*items, ""]))
