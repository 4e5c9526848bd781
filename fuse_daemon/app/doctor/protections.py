"""Runs the probes of probes.toml."""

import os
import shlex
import socket
import tomllib
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from fuse_daemon.app.doctor.check import Check
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.config.sections.sandbox import SandboxSection
from fuse_daemon.core.errors import FuseError
from fuse_daemon.features.workspace.extension import Workspace
from fuse_daemon.features.workspace.standalone import open_workspace
from fuse_proto.local import SocketAddress, socket_path
from fuse_sandbox import cgroup
from fuse_sandbox.interpreter import PYTHON
from fuse_sandbox.process import system_program
from fuse_sandbox.spec import SYSTEM_PATH, SandboxError, SandboxLevel

_SECRET = "DUMMY-SECRET"
_DUMMIES = {
    "home/.ssh/id_dummy": _SECRET,
    "home/.fuse/config.yml": f"# {_SECRET}",
    "home/.fuse/run/daemon.lock": "",
    "home/.gitconfig": "[user]\nname = fuse doctor\nemail = doctor@example.com\n",
    "project/.env": _SECRET,
    "project/.gitignore": ".env\n",
    "project/.fuse.local.yml": "max_turns: 5\n",
}
_BROKEN = "Do not rely on the sandbox here. Update bubblewrap and fuse, and report this output."


async def check_protections(level: SandboxLevel = "full") -> list[Check]:
    try:
        with TemporaryDirectory(prefix="fuse-doctor-") as directory:
            checks = await _probe_all(Path(directory).resolve(), level)
        checks.insert(0, _level(level))
    except (FuseError, SandboxError) as error:
        return [Check("sandbox", "fail", str(error))]
    if cgroup.delegated():
        return [*checks, Check("memory", "ok", "a cgroup bounds each sandbox's memory")]
    fix = "Run fuse under a systemd user manager with cgroup v2: `fuse daemon install`."
    return [*checks, Check("memory", "warn", "no cgroup bounds a sandbox's memory", fix)]


def _level(level: SandboxLevel) -> Check:
    if level == "full":
        return Check("sandbox", "ok", "level full")
    from fuse_sandbox.landlock.kernel import abi

    detail = f"level landlock (ABI {abi()}), which gives up what the warnings below name"
    return Check("sandbox", "warn", detail, "Where user namespaces are allowed, use level full.")


async def _probe_all(root: Path, level: SandboxLevel) -> list[Check]:
    for name, content in _DUMMIES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    home, project = root / "home", root / "project"
    environment = {"HOME": str(home), "PATH": SYSTEM_PATH, "DUMMY_API_KEY": _SECRET}
    await anyio.run_process([system_program("git"), "init", "-q"], cwd=project, env=environment)
    probes = tomllib.loads(Path(__file__).with_name("probes.toml").read_text())["probe"]
    probes = [probe for probe in probes if probe.get("level", level) == level]
    config = Config(sandbox=SandboxSection(level=level))
    path = socket_path(str(home / ".fuse"))
    with socket.create_server(("127.0.0.1", 0)) as port, socket.socket(socket.AF_UNIX) as unix:
        with SocketAddress(path) as address:
            unix.bind(address)
        unix.listen()
        facts = {"root": root, "port": port.getsockname()[1], "socket": path, "pid": os.getpid()}
        facts["python"] = PYTHON
        quoted = {name: shlex.quote(str(value)) for name, value in facts.items()}
        async with open_workspace(config, environment, project, home, home / ".fuse") as box:
            return [await _probe(box, root, probe, quoted) for probe in probes]


async def _probe(
    box: Workspace, root: Path, probe: Mapping[str, str], facts: Mapping[str, str]
) -> Check:
    if "gives_up" in probe:
        return Check(probe["name"], "warn", probe["gives_up"])
    output = (await box.shell.run(probe["command"].format_map(facts), timeout=30)).output
    if _SECRET in output:
        fault = "a dummy secret was read"
    elif "absent" in probe and (root / probe["absent"]).exists():
        fault = f"{probe['absent']} was created"
    elif "kept" in probe and (root / probe["kept"]).read_text() != _DUMMIES[probe["kept"]]:
        fault = f"{probe['kept']} was changed"
    elif probe["prints"] not in output.split():
        fault = f"the probe printed {output[-200:]!r}"
    else:
        return Check(probe["name"], "ok", probe["proves"])
    return Check(probe["name"], "fail", f"not so that {probe['proves']}: {fault}", _BROKEN)
