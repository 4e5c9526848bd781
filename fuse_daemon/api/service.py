"""What a binding gets from the composition root."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from msgspec import Struct

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.events import Json
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.engine.hosting.interfaces import LoopRequest
from fuse_daemon.engine.hosting.loops import Loops
from fuse_daemon.features.checkpoints.manager import CheckpointManager
from fuse_daemon.services.audit.base import AuditLog


class Service(Struct, frozen=True):
    fuse_home: Path
    # As it was at the start. Each loop reads its own.
    config: Config
    loops: Loops
    audit: AuditLog
    # The model, mode and skills that a loop would get, without starting one.
    describe: Callable[[LoopRequest], Awaitable[Json]]
    # The aliases of the models that can answer.
    usable_models: Callable[[LoopRequest], Awaitable[list[str]]]
    # Deletes the files of a loop that was removed.
    forget: Callable[[str], Awaitable[None]]
    # The checkpoints of a directory, and the secrets to keep out of what is shown of them.
    checkpoints: Callable[[LoopRequest], tuple[CheckpointManager, Secrets]]
