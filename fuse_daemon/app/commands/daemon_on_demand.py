"""The daemon as a client starts it. A task is waiting, so there are no flags to parse."""

import gc
import os
from pathlib import Path

from fuse_daemon.app.user_daemon import serve
from fuse_proto.local import fuse_home


def main(argv: list[str]) -> int:
    """Takes the descriptor of a pipe, and closes that once it serves."""
    pipe = int(argv[0])
    gc.disable()  # until it serves: the start makes many objects and no garbage
    os.set_inheritable(pipe, False)
    serve(Path(fuse_home()), auto=True, ready=lambda: os.close(pipe))
    return 0
