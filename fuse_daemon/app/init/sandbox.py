"""Offers the Landlock level where the full sandbox cannot start."""

import anyio

from fuse_daemon.app.init.choices import Settings
from fuse_daemon.app.init.dialog import confirm, tell
from fuse_daemon.core.config.schema import Config
from fuse_sandbox.diagnosis import LANDLOCK_GIVES_UP
from fuse_sandbox.process import run_process
from fuse_sandbox.spec import SandboxError, SandboxLevel, Spec

_LEVEL = ("sandbox", "level")


def choose_level(config: Config, given: SandboxLevel | None, *, ask: bool) -> Settings:
    """Only a flag or a typed yes picks the weaker level."""
    if given:
        if given == "landlock":
            tell(LANDLOCK_GIVES_UP)
        return {_LEVEL: given}
    if not config.sandbox.enabled or not (fault := _fault(config.sandbox.level)):
        return {}
    tell(fault.partition("\n")[0])
    if config.sandbox.level == "landlock" or _fault("landlock"):
        return {}
    tell(f"A weaker sandbox works here. {LANDLOCK_GIVES_UP}")
    if ask and confirm("Use level landlock?", default=False):
        return {_LEVEL: "landlock"}
    tell("To use it, run: fuse init --sandbox-level landlock")
    return {}


def _fault(level: SandboxLevel) -> str:
    try:
        anyio.run(run_process, Spec(level=level), ["true"])
    except (SandboxError, OSError) as error:
        return str(error)
    return ""
