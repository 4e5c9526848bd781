"""`fuse "task"`: reads the task, and hands it to the shell, a server or the daemon."""

import gc
import os

from fuse_client.commands.piped import read_stdin
from fuse_client.daemon.launcher import has_socket, start_daemon
from fuse_client.errors import UsageError
from fuse_client.options import Options
from fuse_client.process import has_screen

TYPE_CHECKING = False  # importing `typing` would slow every start
if TYPE_CHECKING:
    from fuse_client.daemon.connection import Connection


def run(options: Options) -> int:
    typed = os.fsencode(" ".join(options.words)).decode(errors="replace")
    scripted = options.json or options.detach or options.remote or options.output_schema
    if not options.words and not scripted and has_screen():
        return open_shell(options)
    piped = read_stdin(required=options.wait_for_stdin or not options.words)
    task = "\n\n".join(part for part in (typed, piped) if part.strip())
    if not task:
        raise UsageError('no task. Usage: fuse [flags] "task". See `fuse help`.')
    if options.remote:
        return run_remotely(options, task)

    gc.disable()  # until the imports are done, which make no garbage
    started = None if has_socket() else start_daemon(_dial)
    from fuse_client.commands import local_task

    return local_task.run(options, typed, task, started)


def _dial() -> "Connection | None":
    """Imports the rest of this command, for which there is time while the daemon starts."""
    from fuse_client.commands import local_task, own_loop  # noqa: F401
    from fuse_client.daemon.connection import dial

    return dial()


def open_shell(options: Options) -> int:
    if options.words:
        raise UsageError('`fuse shell` takes no task. Type it there, or run `fuse "task"`.')
    if not has_screen():
        raise UsageError('the shell needs a terminal. In a script, run `fuse "task"`.')
    gc.disable()  # imports make no garbage, and the collector would walk them again and again
    from fuse_client.shell.app import run as run_shell

    gc.freeze()
    gc.enable()
    return run_shell(options)


def run_remotely(options: Options, task: str) -> int:
    from fuse_client.remote import run as run_remote

    return run_remote(options, task)
