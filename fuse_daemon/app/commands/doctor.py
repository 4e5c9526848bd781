"""`fuse doctor`: checks the config, model, store and daemon, and tries each protection."""

import json
import os
from pathlib import Path

import anyio
from msgspec.structs import asdict

from fuse_daemon.app.commands.arguments import CommandParser
from fuse_daemon.app.doctor.check import Check
from fuse_daemon.app.doctor.checkpoints import check_checkpoints
from fuse_daemon.app.doctor.loaded_files import check_loaded_files
from fuse_daemon.app.doctor.protections import check_protections
from fuse_daemon.app.doctor.setup import (
    check_config,
    check_daemon,
    check_model,
    check_store,
)
from fuse_daemon.core.config.document import ConfigError
from fuse_daemon.core.config.load import load_config
from fuse_proto.local import fuse_home
from fuse_proto.text import printable
from fuse_sandbox.spec import SandboxLevel


def main(argv: list[str]) -> int:
    parser = CommandParser("fuse doctor", description=__doc__)
    parser.add_argument("--json", action="store_true")
    as_json = parser.parse_args(argv).json
    checks = anyio.run(_check_all, Path(fuse_home()))
    healthy = all(check.status != "fail" for check in checks)
    if as_json:
        print(json.dumps({"ok": healthy, "checks": [asdict(check) for check in checks]}))
    else:
        for check in checks:
            lines = [*check.detail.splitlines(), *filter(None, [check.fix])]
            print(printable(f"{check.status:<5}{check.name:<14}" + f"\n{'':<19}".join(lines)))
    return 0 if healthy else 1


async def _check_all(home: Path) -> list[Check]:
    level: SandboxLevel = "full"
    try:
        loaded = load_config(home, Path.cwd(), os.environ)
        level = loaded.config.sandbox.level
        checks = [
            *check_config(loaded),
            *await check_loaded_files(loaded),
            await check_model(loaded),
        ]
    except ConfigError as error:
        checks = [Check("config", "fail", str(error))]
    return [
        *checks,
        await check_store(home),
        check_checkpoints(home),
        check_daemon(home),
        *await check_protections(level),
    ]
