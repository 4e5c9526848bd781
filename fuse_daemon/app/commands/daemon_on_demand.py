"""The daemon as a client starts it. A task is waiting, so there are no flags to parse."""

import gc
import os
from contextlib import suppress
from pathlib import Path

from fuse_daemon.core.config.load import load_config
from fuse_daemon.core.errors import FuseError
from fuse_daemon.services.network import Upstream
from fuse_proto.local import fuse_home


def main(argv: list[str]) -> int:
    """Takes the descriptor of a pipe, and closes that once it serves."""
    pipe, home = int(argv[0]), Path(fuse_home())
    gc.disable()  # until it serves: the start makes many objects and no garbage
    os.set_inheritable(pipe, False)
    os.chdir("/")
    _load_certificates(home)
    from fuse_daemon.app.user_daemon import serve

    serve(home, auto=True, ready=lambda: os.close(pipe))
    return 0


def _load_certificates(home: Path) -> None:
    """Those for the default model, on another core, while this one imports the daemon."""
    with suppress(FuseError):  # `serve` says what is wrong
        config = load_config(home, None, os.environ).config
        if (model := config.models.resolve()).provider == "gateway":
            Upstream.of(model.api_base or config.gateway.url, os.environ).load_trust_ahead()
