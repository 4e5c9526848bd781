"""Set-up for a process that serves loops."""

import asyncio
import logging
import os
import resource
import sys
from contextlib import suppress

_DESCRIPTORS = 65536


def prepare_process() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    # Only fuse's own logger: libraries log URLs and headers.
    log = logging.getLogger("fuse")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    # anyio's Unix sockets log this, harmlessly, when data arrives just as a read is cancelled.
    logging.getLogger("asyncio").addFilter(
        lambda record: not record.getMessage().startswith("Exception in callback Future.set_result")
    )
    # Each loop and observer holds a few descriptors, and the usual soft limit is 1024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
    if sys.version_info < (3, 12):
        # As later versions do. Else each sandbox costs a thread that only waits for it.
        # The kernel may lack this call, and so may a Python that was built for older kernels.
        with suppress(OSError, AttributeError):
            os.close(os.pidfd_open(os.getpid()))
            asyncio.set_child_watcher(asyncio.PidfdChildWatcher())
    # A core file would hold keys.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
