"""Facts about this process, and how it starts a trusted one."""

import os
import sys

from fuse_client.errors import ClientError

_chosen: list[str] = []


def trusted_argv(*arguments: str) -> list[str]:
    # -P keeps the working directory, which may be a hostile repository, off the import path.
    return [sys.executable, "-P", "-m", "fuse_daemon", *arguments]


def current_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise ClientError("the current directory no longer exists. Change to another.") from None


def work_in(directory: str) -> None:
    """Loops start there. Paths on the command line stay relative to where it was typed."""
    _chosen[:] = [directory]


def chosen_directory() -> str:
    return _chosen[0] if _chosen else ""


def working_directory() -> str:
    return chosen_directory() or current_directory()


def has_terminal() -> bool:
    return os.isatty(0) or os.isatty(2)


def terminal_device() -> str:
    for descriptor in (2, 0):
        try:
            return os.ttyname(descriptor)
        except OSError:
            continue
    return ""


def has_screen() -> bool:
    return os.isatty(0) and os.isatty(1)
