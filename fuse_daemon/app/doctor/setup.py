"""Checks the config, the model, the store and the daemon."""

import json
import os
import socket
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import anyio

from fuse_daemon.app.doctor.check import Check
from fuse_daemon.core.config.credentials import known_secrets
from fuse_daemon.core.config.load import LoadedConfig
from fuse_daemon.core.errors import FuseError
from fuse_daemon.features.mcp.faults import mcp_warnings
from fuse_daemon.services.models.base import OutputLimitSpent, Request, UserMessage
from fuse_daemon.services.models.router import ModelRouter
from fuse_daemon.services.storage import open_store
from fuse_proto import __version__
from fuse_proto.local import SocketAddress, socket_path

_MODEL_SECONDS = 60
_RESTART = "Run `fuse daemon stop`; the next task starts a new one."


def check_config(loaded: LoadedConfig) -> list[Check]:
    file, permissions = loaded.user_file, loaded.config.permissions
    found = f"{file} is valid" if file.exists() else f"there is no {file}, so the defaults apply"
    checks = [Check("config", "ok", f"{found}; mode {permissions.mode}")]
    checks += [Check("config", "warn", warning) for warning in loaded.warnings]
    checks += [Check("mcp", "fail", fault) for fault in mcp_warnings(loaded.config)]
    if file.exists() and file.stat().st_mode & 0o022:
        checks.append(Check("config", "warn", "others can change it", f"Run: chmod 600 {file}"))
    if not loaded.config.sandbox.enabled:
        fix = f"Remove `sandbox.enabled: false` from {file}."
        checks.append(Check("sandbox", "warn", "it is off: tools run with all your rights", fix))
    auto, aliases = permissions.auto, loaded.config.models.aliases
    trusts_sandbox = auto.trust_sandbox and loaded.config.sandbox.enabled
    if permissions.mode == "auto" and not (auto.classifier_model in aliases or trusts_sandbox):
        fix = "Set permissions.auto.classifier_model, or trust_sandbox: true with the sandbox on."
        checks.append(Check("config", "warn", "mode auto is degraded: gray commands ask", fix))
    return checks


async def check_model(loaded: LoadedConfig) -> Check:
    """Sends the model a one-word request, which holds none of the user's data."""
    if loaded.config.models.resolve().provider == "local":
        if find_spec("mistralrs"):
            return Check(
                "model", "ok", "the local engine is installed; the model loads at first use"
            )
        fix = "Install fuse with its `local` extra: `make install` in its checkout."
        return Check("model", "fail", "the local engine is not installed", fix)
    secrets = known_secrets(loaded.config, os.environ)
    try:
        async with ModelRouter() as router:
            with anyio.fail_after(_MODEL_SECONDS):
                model = await router.open("", loaded, os.environ, secrets)
                question = [UserMessage("Ready?")]
                # A model that thinks first has no room for a word, but it has answered.
                with suppress(OutputLimitSpent):
                    await model.complete(Request("Be brief.", question, (), 16, patient=False))
    except FuseError as error:
        return Check("model", "fail", str(error))
    except TimeoutError:
        fix = "Check the gateway, or choose another model with `fuse init`."
        return Check("model", "fail", f"no answer in {_MODEL_SECONDS}s", fix)
    return Check("model", "ok", f"{model.info.alias} ({model.info.id}) answers")


async def check_store(fuse_home: Path) -> Check:
    try:
        async with open_store(fuse_home, os.environ.get("FUSE_PG_DSN")) as (store, _):
            await store.count_held("")
    except FuseError as error:
        return Check("store", "fail", str(error))
    return Check("store", "ok", "it opens")


def check_daemon(fuse_home: Path) -> Check:
    try:
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(10)
            with SocketAddress(socket_path(str(fuse_home))) as address:
                link.connect(address)
            link.sendall(b'{"jsonrpc": "2.0", "id": 1, "method": "daemon.status"}\n')
            status = json.loads(link.makefile().readline())["result"]
    except (FileNotFoundError, ConnectionRefusedError):
        return Check("daemon", "ok", "not running; the first task starts it")
    except (OSError, ValueError, KeyError) as error:
        fix = "See `fuse daemon logs`, and end the process that it names."
        return Check("daemon", "fail", f"it does not answer: {error}", fix)
    if status["version"] != __version__:
        return Check("daemon", "warn", f"it runs version {status['version']}", _RESTART)
    return Check("daemon", "ok", f"running, pid {status['pid']}")
