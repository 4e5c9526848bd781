"""`python -m fuse_daemon COMMAND ...`: what the `fuse` command becomes for trusted work."""

import gc
import importlib
import os
import sys

from fuse_daemon.core.errors import FuseError, first_leaf


def main(argv: list[str]) -> int:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # A pydantic plugin would see the config and its keys, and looking for one is slow.
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"
    # Imports make many objects and no garbage, so collecting meanwhile only slows the start.
    gc.disable()
    command = importlib.import_module(f"fuse_daemon.app.commands.{argv[0].replace('-', '_')}")
    gc.freeze()
    gc.enable()
    try:
        try:
            return int(command.main(argv[1:]))
        except BaseExceptionGroup as group:
            raise first_leaf(group) from None
    except FuseError as error:
        print(f"fuse: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again while flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
