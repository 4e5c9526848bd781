import subprocess
import sys

import pytest

WAIT_FOR_A_CHILD = """
import os, threading, anyio
from fuse_daemon.app.process import prepare_process

async def main():
    async with await anyio.open_process(["sh", "-c", "read line; exit 7"]) as child:
        threads = threading.active_count()
        await child.stdin.aclose()
        print(await child.wait(), threads)

{}
prepare_process()
anyio.run(main)
"""


@pytest.mark.parametrize(
    ("setup", "printed"),
    [("", "7 1\n"), ("del os.pidfd_open", "7 2\n")],
    ids=["without a thread", "in a Python that was built for old kernels"],
)
def test_a_child_is_awaited(setup, printed):
    code = WAIT_FOR_A_CHILD.format(setup)
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == printed
