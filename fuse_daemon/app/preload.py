"""Imports what the daemon's start left out, as soon as there is time.

The first tool call then need not wait for it, and it is in memory before an upgrade of the package
can replace it.
"""

import logging
import time
from importlib import import_module

import anyio

MODULES = (
    # For a tool call.
    "fuse_policy.judge",
    "fuse_policy.patches",
    "fuse_policy.bash.segments",
    "fuse_policy.bash.destruction",
    "cryptography.hazmat.primitives.asymmetric.ed25519",
    "fuse_daemon.features.workspace.protection",
    "fuse_sandbox.view.provision",
    "fuse_sandbox.egress.port_forwarder",
    "fuse_daemon.features.checkpoints.inside.operations",
    "fuse_daemon.features.checkpoints.inside.reverting",
    "pydantic_core",
    # For the next task, which may have another config or model.
    "fuse_daemon.core.config.yaml_file",
    "fuse_daemon.services.models.chat.decoder",
    "fuse_daemon.services.models.chat.encoder",
    "fuse_daemon.services.models.messages.decoder",
    "fuse_daemon.services.models.messages.encoder",
    "fuse_daemon.services.models.responses.decoder",
    "fuse_daemon.services.models.responses.encoder",
    "fuse_daemon.services.models.local.catalog",
    "fuse_daemon.services.models.routes.environment",
    "fuse_daemon.services.trust.scripts",
    "fuse_daemon.features.research.report",
    "fuse_daemon.features.skills.embedding",
    # For the shell, reviews and rewinds.
    "fuse_daemon.app.describe",
    "fuse_daemon.api.checkpoint_methods",
)
_LOOK_SECONDS = 0.05
_IDLE_SHARE = 0.1
# A daemon that stays busy preloads all the same.
_MAX_LOOKS = 40


async def until_idle() -> None:
    """Returns once this process is waiting, be it for a client or for a model."""
    for _ in range(_MAX_LOOKS):
        before = time.process_time()
        await anyio.sleep(_LOOK_SECONDS)
        if time.process_time() - before < _LOOK_SECONDS * _IDLE_SHARE:
            return


async def preload_when_idle() -> None:
    await until_idle()
    for name in MODULES:
        try:
            # In a thread, so that loops go on meanwhile.
            await anyio.to_thread.run_sync(import_module, name)
        except Exception:
            # Whatever needs the module will say so.
            logging.getLogger("fuse").exception("cannot import %s", name)
