"""The entry point. Each branch imports only what it needs, to keep every start quick."""

import os
import sys

from fuse_client.errors import ClientError
from fuse_client.process import current_directory, trusted_argv

# Work that needs policy, keys or a sandbox. This process becomes the trusted one.
TRUSTED_COMMANDS = (
    "audit",
    "diff",
    "doctor",
    "identity",
    "init",
    "loop-serve-net",
    "loop-server",
    "mcp-server",
    "mcps",
    "models",
    "policy",
    "research-probe",
    "sandbox",
    "trust",
    "undo",
)
IN_WORK_TREES = ("undo", "rewind", "review", "diff")
TRUSTED_DAEMON_ACTIONS = ("run", "install", "uninstall")
WITH_OWN_FLAGS = ("acp", "review", "rewind")
CLIENT_COMMANDS = (
    *("attach", "completion", "daemon", "help", "sessions", "shell", "version"),
    *WITH_OWN_FLAGS,
)


def main() -> int:
    try:
        code = _dispatch(sys.argv[1:])
        sys.stdout.flush()
        return code
    except ClientError as error:
        from fuse_proto.text import printable

        print(f"fuse: {printable(str(error))}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        # Python would fail again while flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):  # the reader left, as `head` does
            return 0
        print(f"fuse: {error}", file=sys.stderr)
        return 1


def _dispatch(argv: list[str]) -> int:
    if argv == ["--version"]:
        return _print_version()
    from fuse_client.options import parse, split_command

    command, rest = split_command(argv, TRUSTED_COMMANDS + CLIENT_COMMANDS)
    if command == "completion":
        from fuse_client.commands import completion

        return completion.run(rest, TRUSTED_COMMANDS + CLIENT_COMMANDS)
    if command in IN_WORK_TREES and any("-worktree" in word for word in rest):
        from fuse_client.daemon.worktree import enter

        rest = enter(rest, change_directory=command in TRUSTED_COMMANDS)
    if command in TRUSTED_COMMANDS:
        current_directory()  # a clear error here, in place of a traceback in each command
        os.execv(sys.executable, trusted_argv(command, *rest))
    if command == "daemon" and rest and rest[0] in TRUSTED_DAEMON_ACTIONS:
        os.execv(sys.executable, trusted_argv(command, *rest))
    if command == "help" and len(rest) == 1 and rest[0] in WITH_OWN_FLAGS:
        command, rest = rest[0], ["--help"]
    if command in WITH_OWN_FLAGS:
        from importlib import import_module

        return int(import_module(f"fuse_client.commands.{command}").run(rest))

    options = parse(command, rest)
    if command == "help" and len(options.words) == 1 and options.words[0] in TRUSTED_COMMANDS:
        os.execv(sys.executable, trusted_argv(options.words[0], "--help"))
    if command == "help" or options.help:
        with open(os.path.join(os.path.dirname(__file__), "help.txt"), encoding="utf-8") as page:
            print(page.read(), end="")
        return 0
    if command == "version" or options.version:
        return _print_version()
    if command == "daemon":
        from fuse_client.commands.daemon import run
    elif command == "sessions":
        from fuse_client.commands.sessions import run
    elif command == "attach":
        from fuse_client.commands.attach import run
    elif command == "shell":
        from fuse_client.commands.task import open_shell as run
    else:
        from fuse_client.commands.task import run
    if options.worktree:
        from fuse_client.daemon.worktree import run_in

        return run_in(options, run)
    return run(options)


def _print_version() -> int:
    from fuse_proto import __version__

    print(f"fuse {__version__}")
    return 0
