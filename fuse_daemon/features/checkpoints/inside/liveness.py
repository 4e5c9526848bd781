"""Tells whether the process that serves a request lives. It holds a lock on the request's file."""

import fcntl
import os


def last_seen(path: str) -> float | None:
    """When a process that has died last touched its file. None while it lives."""
    try:
        with open(path) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return os.fstat(file.fileno()).st_mtime
    except BlockingIOError:
        return None
    except FileNotFoundError:
        return float("inf")
