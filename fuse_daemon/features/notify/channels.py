"""The two ways to reach the user: the terminal that they started from, and their own command."""

import os
import stat
import subprocess
from contextlib import suppress
from pathlib import Path

import anyio

from fuse_daemon.engine.context import LoopContext
from fuse_sandbox.host_environment import without_paths_into
from fuse_sandbox.spec import SYSTEM_PATH

COMMAND_SECONDS = 10


class UserTerminal:
    """It is not kept open, as that could keep a window or an SSH login from closing."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._identity = self._identify()

    def show(self, message: str) -> None:
        """A line, a bell, and a desktop notification in a terminal that knows OSC 9."""
        # The name of a closed terminal is given to the next one that opens.
        if self._identity is None or self._identify() != self._identity:
            return
        with suppress(OSError):
            descriptor = os.open(self._path, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
            try:
                if os.isatty(descriptor):
                    os.write(descriptor, f"\x1b]9;{message}\a\r\n{message}\r\n\a".encode())
            finally:
                os.close(descriptor)

    def _identify(self) -> tuple[int, int] | None:
        with suppress(OSError, ValueError):
            status = os.stat(self._path)
            if stat.S_ISCHR(status.st_mode):
                return status.st_rdev, status.st_ctime_ns
        return None


async def run_command(context: LoopContext, root: Path, message: str) -> str:
    """Runs `notify.command` on the host. Returns what went wrong, if anything did."""
    variables = _variables(context, root)
    variables |= {"FUSE_MESSAGE": message, "FUSE_LOOP_ID": context.loop_id}
    try:
        with anyio.fail_after(COMMAND_SECONDS):
            ran = await anyio.run_process(
                [*context.config.notify.command, message],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                check=False,
                cwd="/",
                env=variables,
                start_new_session=True,
            )
    except TimeoutError:
        return f"was stopped after {COMMAND_SECONDS} s"
    except (OSError, ValueError) as error:
        return f"could not start: {error}"
    return f"ended with exit code {ran.returncode}" if ran.returncode else ""


def _variables(context: LoopContext, root: Path) -> dict[str, str]:
    """Nothing that leads to where the agent can write, such as an active virtualenv."""
    roots = [root, *map(Path, context.config.permissions.auto.write_roots)]
    variables = without_paths_into(context.environment, roots)
    return variables | {"PATH": variables["PATH"] or SYSTEM_PATH}
