"""Gives a time by which a file's change can be told to be earlier or later."""

import os
import time
from contextlib import suppress
from functools import cache


def dividing_time() -> float:
    """No earlier write has a later `ctime`, and from Linux 6.13 on, every later write has.

    The kernel stamps files with a clock that lags by up to 10 ms. It moves that clock forward when
    a file would otherwise get the same stamp that someone has just read.
    """
    now = time.time()
    with suppress(OSError, AttributeError):
        file = _scratch_file()
        os.utime(file)
        os.fstat(file)
        os.utime(file)
    return now


@cache
def _scratch_file() -> int:
    return os.memfd_create("clock")
