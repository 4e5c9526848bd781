"""Joins git in a sandbox to the user's ssh outside, so that no key or agent goes in."""

import shlex
import shutil
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from pathlib import Path

import anyio

from fuse_sandbox.git.folder import Folder
from fuse_sandbox.interpreter import PYTHON
from fuse_sandbox.tasks import alongside

_RELAY, _SOCKET = "relay.py", "ssh"


def install_relay(folder: Path, inside: Path) -> str:
    """The command that git runs for ssh. The sandbox sees `folder` as `inside`."""
    shutil.copyfile(Path(__file__).with_name("inside") / _RELAY, folder / _RELAY)
    return shlex.join([PYTHON, "-IS", f"{inside}/{_RELAY}", f"{inside}/{_SOCKET}"])


@asynccontextmanager
async def serving(
    argv: list[str], environment: Mapping[str, str], folder: Path, log: Path
) -> AsyncIterator[None]:
    """Runs `argv` for each connection of the relay in `folder`."""

    async def serve() -> None:
        while True:
            await anyio.wait_readable(listener)
            with listener.accept()[0] as connection:
                ssh = await anyio.open_process(
                    argv,
                    stdin=connection.fileno(),
                    stdout=connection.fileno(),
                    stderr=errors,
                    cwd="/",
                    env=environment,
                    start_new_session=True,
                )
            async with ssh:
                await ssh.wait()

    with (
        closing(Folder(folder)) as opened,
        socket.socket(socket.AF_UNIX) as listener,
        log.open("ab") as errors,
    ):
        # A socket's path must be short.
        listener.bind(f"/proc/self/fd/{opened.fd}/{_SOCKET}")
        listener.listen()
        async with alongside(serve):
            yield
