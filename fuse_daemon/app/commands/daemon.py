"""`fuse daemon run`, `install` and `uninstall`. The client has the other verbs."""

import os
from pathlib import Path

from fuse_daemon.api import unix
from fuse_daemon.app import user_daemon
from fuse_daemon.app.commands.arguments import CommandParser
from fuse_daemon.app.systemd import units
from fuse_daemon.core.config.load import load_config
from fuse_proto.local import fuse_home


def main(argv: list[str]) -> int:
    parser = CommandParser("fuse daemon")
    parser.add_argument("verb", choices=["run", "install", "uninstall"])
    parser.add_argument("--auto", action="store_true", help="exit after a long idle time")
    options = parser.parse_args(argv)
    home = Path(fuse_home())
    if options.verb == "run":
        user_daemon.serve(home, auto=options.auto)
    elif options.verb == "uninstall":
        units.uninstall(home)
    else:
        if (lock := unix.claim(home)) is None:
            raise user_daemon.already_served(home)
        config = load_config(home, None, os.environ).config
        os.close(lock)
        units.install(home, start_at_login=bool(config.loop_server.addr))
    return 0
