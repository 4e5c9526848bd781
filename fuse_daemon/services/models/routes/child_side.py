"""What a model's child process uses to take calls from the daemon. See `child.py`."""

import json
import socket
from collections.abc import Iterator
from typing import Any

DONE = b"data: [DONE]\n\n"
_IDLE_SECONDS = 15 * 60


def incoming_calls() -> Iterator[socket.socket | None]:
    """Yields None when no call has come for a long time, and ends when the daemon has gone."""
    control = socket.socket(fileno=0)
    control.settimeout(_IDLE_SECONDS)
    while True:
        try:
            descriptors = socket.recv_fds(control, 1, 1)[1]
        except TimeoutError:
            yield None
            continue
        if not descriptors:
            return
        yield socket.socket(fileno=descriptors[0])


def event(**fields: Any) -> bytes:
    return f"data: {json.dumps(fields)}\n\n".encode()
