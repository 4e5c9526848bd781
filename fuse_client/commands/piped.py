"""Piped input, which joins the task."""

import os
import select
import sys

from fuse_client.errors import ClientError

MAX_BYTES = 2 * 1024 * 1024
# Schedulers and editors often leave a pipe open that they never write to. At a terminal a silent
# pipe is more likely a slow command, and the user can see what fuse is waiting for.
_FIRST_BYTE_SECONDS = 3
_FIRST_BYTE_SECONDS_AT_TERMINAL = 120


def read_stdin(*, required: bool) -> str:
    if sys.stdin is None or sys.stdin.isatty() or not (required or _input_comes()):
        return ""
    data = sys.stdin.buffer.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ClientError("the piped input is over 2 MiB. Save it to a file and name the file.")
    if b"\0" in data:
        raise ClientError("the piped input is not UTF-8 text. Convert it, or name the file.")
    text = data.decode("utf-8-sig", errors="replace")
    if text.count("\ufffd") > data.count("\ufffd".encode()):
        print(
            "fuse: warning: bytes of the piped input are not UTF-8, and are lost.", file=sys.stderr
        )
    return text


def _input_comes() -> bool:
    if select.select([0], [], [], _FIRST_BYTE_SECONDS)[0]:
        return True
    if os.isatty(2):
        print("fuse: waiting for piped input…", file=sys.stderr)
        if select.select([0], [], [], _FIRST_BYTE_SECONDS_AT_TERMINAL)[0]:
            return True
    print(
        "fuse: warning: nothing came on stdin, so the task goes without it. "
        "Add `-` to wait for it, or `</dev/null` not to wait.",
        file=sys.stderr,
    )
    return False
