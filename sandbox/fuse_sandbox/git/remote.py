"""Runs one push or fetch with the user's credentials, in a sandbox of its own.

That sandbox has a fresh mirror, no work tree and no hook, so nothing that the model wrote runs in
it. It reaches one server. A pull is a fetch there, and then a merge in the ordinary sandbox.
"""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, closing, nullcontext, suppress
from pathlib import Path

import anyio
from anyio.to_thread import run_sync
from msgspec import Struct
from msgspec.structs import replace

from fuse_sandbox.egress.guard import HostFilter
from fuse_sandbox.git import (
    GitError,
    config,
    credentials,
    destination,
    invocation,
    recovery,
    refs,
    ssh,
)
from fuse_sandbox.git.command import git, program
from fuse_sandbox.git.folder import Folder, Watch
from fuse_sandbox.git.guard import GitGuard
from fuse_sandbox.git.layout import Layout, inode, locate
from fuse_sandbox.git.mirror import Mirror
from fuse_sandbox.git.mounts import write_user_config
from fuse_sandbox.git.rules import without_credentials
from fuse_sandbox.git.settings import UNCONFIRMED
from fuse_sandbox.process import run_process
from fuse_sandbox.spec import Mount, Network, Spec

_INSIDE = Path("/run/fuse-remote")
_MAX_OUTPUT = 32 << 10
_TO_MERGE = re.compile(r"^([0-9a-f]+)\t\t(?:branch '(.*)' of )?", re.MULTILINE)
_FIXED = {
    "core.hookspath": os.devnull,
    "fetch.recursesubmodules": "false",
    "protocol.allow": "never",
    "ssh.variant": "ssh",
}


class RemoteResult(Struct, frozen=True):
    exit_code: int
    output: str
    # What is left to do, as an ordinary sandboxed command.
    follow_up: str = ""


class RemotePlan(Struct, frozen=True):
    command: str
    call: invocation.Invocation
    layout: Layout
    to: destination.Destination
    settings: list[config.Setting]

    @property
    def objection(self) -> str:
        if self.to.confirmed:
            return ""
        return (
            f"the agent chose {without_credentials(self.to.url)}, which would get your credentials"
        )

    async def run(self, guard: GitGuard, confirmed: bool, timeout: float) -> RemoteResult:
        if self.objection and not confirmed:
            note = "No person approved this URL, so git runs without the user's credentials.\n"
            return RemoteResult(0, note, self.command)
        home = Path(tempfile.mkdtemp(dir=guard.home))
        try:
            create, objects = Mirror.create, _INSIDE / "objects"
            with closing(
                await run_sync(create, self.layout, home, objects, guard.user_environment)
            ) as mirror:
                return await self._transfer(guard, mirror, timeout)
        except OSError as error:
            raise GitError(f"Cannot run git {self.call.verb}: {error}") from error
        finally:
            with anyio.CancelScope(shield=True):
                await run_sync(recovery.remove, home)

    async def _transfer(self, guard: GitGuard, mirror: Mirror, timeout: float) -> RemoteResult:
        environment = credentials.host_environment(guard.user_environment, guard.workspace)
        spec, secrets = await run_sync(self._prepare, mirror, environment)
        verb = "fetch" if self.call.verb == "pull" else self.call.verb
        # Even a server on the host's loopback is reached through the proxy.
        argv = [program("env"), "-u", "no_proxy", "-u", "NO_PROXY", program("git"), verb]
        argv += [*self.call.options, *self.call.operands]
        async with self._connection(mirror.home, environment):
            try:
                done = await run_process(spec, argv, timeout=timeout)
                code, output = done.code, done.stdout + done.stderr
            except TimeoutError:
                code, output = 124, f"git {verb} timed out after {timeout:g} s.\n".encode()
        text = (mirror.sides.scratch.read("ssh.log") or b"") + output
        shown = text.decode(errors="replace")
        for secret in secrets:
            shown = shown.replace(secret, "[redacted]")
        shown = shown[-_MAX_OUTPUT:] + "".join(f"{note}\n" for note in await run_sync(mirror.sync))
        if code or self.call.verb != "pull" or "--dry-run" in self.call.options:
            return RemoteResult(code, shown)
        return await run_sync(self._merge_step, mirror, shown)

    def _prepare(self, mirror: Mirror, environment: dict[str, str]) -> tuple[Spec, list[str]]:
        to, given = self.to, mirror.home / "given"
        if self.objection:
            forget = ("--local", "--fixed-value", "--unset-all", UNCONFIRMED, to.written)
            git("config", *forget, git_dir=mirror.sides.real.own, succeeds=(0, 5))
        given.mkdir()
        write_user_config(given, self.settings, {})
        values = {key: [value] for key, value in _FIXED.items()}
        values[f"protocol.{to.scheme}.allow"] = ["always"]
        network, secrets = None, []
        if to.scheme == "ssh":
            values["core.sshcommand"] = [ssh.install_relay(given, _INSIDE / "given")]
        else:
            values |= credentials.http_settings(self.settings)
            for number, key in enumerate(key for key in values if key.endswith(".sslcainfo")):
                certificates = config.expanded(values[key][-1], environment)
                shutil.copyfile(certificates, given / f"ca{number}")
                values[key] = [f"{_INSIDE}/given/ca{number}"]
            login = credentials.http_login(to, self.settings, environment)
            (given / "login").write_bytes(
                os.fsencode("".join(f"{k}={v}\n" for k, v in login.items()))
            )
            values["credential.helper"] = [f"!cat {_INSIDE}/given/login #"]
            secrets = [login["password"]] if login.get("password") else []
            network = Network(HostFilter(self._pinned), (f"{to.host}:{to.port}",), environment)
        with (given / "config").open("ab") as file:
            file.write(config.render(values))
        mounts = (
            Mount.read(given, _INSIDE / "given"),
            Mount.read(self.layout.common_dir / "objects", _INSIDE / "objects"),
            Mount.write(mirror.home / "git", _INSIDE / "git"),
        )
        variables = {
            "GIT_DIR": f"{_INSIDE}/git",
            "GIT_CONFIG_SYSTEM": f"{_INSIDE}/given/config",
            "GIT_TERMINAL_PROMPT": "0",
        }
        return Spec(Path("/tmp"), variables, mounts, network=network), secrets

    async def _pinned(self, host: str, port: int) -> str:
        if (host.lower().strip("[]"), port) == (self.to.host, self.to.port):
            return ""
        return f"this git {self.call.verb} may reach {self.to.host} only"

    def _connection(
        self, home: Path, environment: dict[str, str]
    ) -> AbstractAsyncContextManager[None]:
        """HTTP needs nothing beside the sandbox's own proxy."""
        if self.to.scheme != "ssh":
            return nullcontext()
        service = "git-receive-pack" if self.call.verb == "push" else "git-upload-pack"
        argv = credentials.ssh_command(self.to, service, self.settings, environment)
        return ssh.serving(argv, environment, home / "given", home / "scratch/ssh.log")

    def _merge_step(self, mirror: Mirror, output: str) -> RemoteResult:
        known, heads = refs.read(mirror.sides.inner, Watch()), []
        for commit, branch in _TO_MERGE.findall(mirror.sides.inner.own.text("FETCH_HEAD")):
            tracking = f"refs/remotes/{self.to.remote}/{branch}"
            heads.append(tracking if known.get(tracking) == commit else commit)
        if not heads:
            advice = "This branch tracks no remote branch. Name one: git pull <remote> <branch>\n"
            return RemoteResult(1, output + advice)
        words = ["git", "-C", self.call.directory, "pull", *self.call.merge_options, ".", *heads]
        return RemoteResult(0, output, shlex.join(words))


def plan_remote(guard: GitGuard, command: str, working_dir: Path) -> RemotePlan | None:
    """None if the command is for the ordinary sandbox."""
    if (call := invocation.parse(command)) is None:
        return None
    directory = (working_dir / call.directory).resolve()
    if (mirror := guard.mirror_at(directory)) is None:
        return None
    call = replace(call, directory=str(directory))
    return _plan(command, call, mirror.layout, guard.user_environment)


def foresee_objection(command: str, working_dir: Path, environment: Mapping[str, str]) -> str:
    """The objection that the command's plan will have. It needs no sandbox."""
    if (call := invocation.parse(command)) is None:
        return ""
    directory = (working_dir / call.directory).resolve()
    for folder in (directory, *directory.parents):
        if inode(folder / ".git"):
            with suppress(OSError, GitError):
                plan = _plan(command, call, locate(folder / ".git"), environment)
                return plan.objection if plan else ""
    return ""


def _plan(
    command: str, call: invocation.Invocation, layout: Layout, environment: Mapping[str, str]
) -> RemotePlan | None:
    with closing(Folder(layout.git_dir)) as real:
        settings = config.read_settings(real, environment)
        branch = real.text("HEAD").removeprefix("ref: refs/heads/")
    to = destination.find(call, config.grouped(settings), branch)
    return RemotePlan(command, call, layout, to, settings) if to else None
