"""Runs one push or fetch with the user's credentials, in a sandbox of its own.

That sandbox has a fresh mirror, no work tree and no hook, so nothing that the model wrote runs in
it. It reaches one server, or one local repository. A pull is a fetch there, and then a
merge in the ordinary sandbox.
"""

import os
import re
import shutil
import tempfile
from contextlib import AbstractAsyncContextManager, closing, nullcontext
from pathlib import Path

import anyio
from anyio.to_thread import run_sync
from msgspec import Struct
from msgspec.structs import replace

from fuse_sandbox.egress.guard import HostFilter
from fuse_sandbox.egress.network import Network
from fuse_sandbox.git import (
    GitError,
    config,
    credentials,
    recovery,
    refs,
    ssh,
)
from fuse_sandbox.git.command import git, program
from fuse_sandbox.git.folder import Watch
from fuse_sandbox.git.guard import GitGuard
from fuse_sandbox.git.mirror import Mirror
from fuse_sandbox.git.mounts import write_user_config
from fuse_sandbox.git.rules import without_credentials
from fuse_sandbox.git.settings import UNCONFIRMED
from fuse_sandbox.git.transfer import Transfer
from fuse_sandbox.process import Finished, run_process
from fuse_sandbox.spec import Mount, SandboxError, Spec

_INSIDE = Path("/run/fuse-remote")
_MAX_ERRORS = 32 << 10
_TO_MERGE = re.compile(r"^([0-9a-f]+)\t\t(?:branch '(.*)' of )?", re.MULTILINE)
_FIXED = {
    "fetch.recursesubmodules": "false",
    "protocol.allow": "never",
    "ssh.variant": "ssh",
}


class RemoteResult(Struct, frozen=True):
    exit_code: int
    output: str = ""
    errors: str = ""
    # For a pull: the arguments of the `git pull` that merges what came, in the ordinary sandbox.
    merge: tuple[str, ...] = ()
    # What fuse did to the repository, or left out.
    notes: tuple[str, ...] = ()


class RemoteRun(Struct, frozen=True):
    """Run it only after the gate has allowed it, and a person any URL that is not confirmed."""

    transfer: Transfer
    guard: GitGuard
    # The folders that became writable after the guard began.
    granted: tuple[Path, ...] = ()

    async def run(self, timeout: float) -> RemoteResult:
        guard, layout = self.guard, self.transfer.layout
        home = Path(tempfile.mkdtemp(dir=guard.home))
        try:
            create, objects = Mirror.create, _INSIDE / "objects"
            with closing(
                await run_sync(create, layout, home, objects, guard.user_environment)
            ) as mirror:
                return await self._run_in(mirror, timeout)
        except (OSError, SandboxError) as error:
            raise GitError(f"Cannot run git {self.transfer.call.verb}: {error}") from error
        finally:
            with anyio.CancelScope(shield=True):
                await run_sync(recovery.remove, home)

    async def _run_in(self, mirror: Mirror, timeout: float) -> RemoteResult:
        call = self.transfer.call
        writable = (*self.guard.writable, *self.granted)
        environment = credentials.host_environment(self.guard.user_environment, writable)
        spec, secrets = await run_sync(self._prepare, mirror, environment)
        verb = "fetch" if call.verb == "pull" else call.verb
        # Even a server on the host's loopback is reached through the proxy.
        argv = [program("env"), "-u", "no_proxy", "-u", "NO_PROXY", program("git")]
        # As an option, this does not reach a local remote, whose own hooks may refuse a push.
        argv += ["-c", f"core.hooksPath={os.devnull}", verb, *call.options, *call.operands]
        async with self._connection(mirror.home, environment):
            try:
                done = await run_process(spec, argv, timeout=timeout)
            except TimeoutError:
                done = Finished(124, b"", f"git {verb} timed out after {timeout:g} s.\n".encode())

        def shown(output: bytes) -> str:
            text = output.decode(errors="replace").replace("\0", "")
            for secret in secrets:
                text = text.replace(secret, "[redacted]")
            return without_credentials(text)

        errors = shown((mirror.sides.scratch.read("ssh.log") or b"") + done.stderr)[-_MAX_ERRORS:]
        notes = (*await run_sync(mirror.sync, True), *self._skipped_hook(mirror))
        result = RemoteResult(
            done.code or int(not mirror.saved), shown(done.stdout), errors, (), notes
        )
        if result.exit_code or call.verb != "pull" or "--dry-run" in call.options:
            return result
        return await run_sync(self._with_merge, mirror, result)

    def _skipped_hook(self, mirror: Mirror) -> list[str]:
        call, layout = self.transfer.call, self.transfer.layout
        named = config.last(config.grouped(mirror.settings), "core.hookspath")
        folder = config.expanded(named, self.guard.user_environment) or layout.common_dir / "hooks"
        hook = layout.dot_git.parent / folder / "pre-push"
        if call.verb != "push" or "--no-verify" in call.options or not os.access(hook, os.X_OK):
            return []
        return [f"The hook {hook} did not run, as no hook runs beside the user's credentials."]

    def _prepare(self, mirror: Mirror, environment: dict[str, str]) -> tuple[Spec, list[str]]:
        to, settings, given = self.transfer.to, self.transfer.settings, mirror.home / "given"
        if not to.confirmed:
            forget = ("--local", "--fixed-value", "--unset-all", UNCONFIRMED, to.written)
            git("config", *forget, git_dir=mirror.sides.real.own, succeeds=(0, 5))
        given.mkdir()
        write_user_config(given, settings, {})
        values = {key: [value] for key, value in _FIXED.items()}
        values[f"protocol.{to.scheme}.allow"] = ["always"]
        network, secrets = None, []
        mounts = [
            Mount.read(given, _INSIDE / "given"),
            Mount.read(self.transfer.layout.common_dir / "objects", _INSIDE / "objects"),
            Mount.write(mirror.home / "git", _INSIDE / "git"),
        ]
        if to.local:
            mounts += _local_mounts(Path(to.path), self.transfer.call.verb == "push")
            # The agent's own remote is not in the real config, or has another URL there.
            saved = config.grouped(settings).get(f"remote.{to.remote}.url", [])
            if to.remote != to.written and not saved:
                values[f"remote.{to.remote}.url"] = [to.written]
            for kind in ("insteadof", "pushinsteadof"):
                values[f"url.{to.path}.{kind}"] = [to.written, *saved[:1]]
        elif to.scheme == "ssh":
            values["core.sshcommand"] = [ssh.install_relay(given, _INSIDE / "given")]
        else:
            values |= credentials.http_settings(settings)
            for number, key in enumerate(key for key in values if key.endswith(".sslcainfo")):
                certificates = config.expanded(values[key][-1], environment)
                shutil.copyfile(certificates, given / f"ca{number}")
                values[key] = [f"{_INSIDE}/given/ca{number}"]
            login = credentials.http_login(to, settings, environment)
            (given / "login").write_bytes(
                os.fsencode("".join(f"{k}={v}\n" for k, v in login.items()))
            )
            values["credential.helper"] = [f"!cat {_INSIDE}/given/login #"]
            secrets = [login["password"]] if login.get("password") else []
            network = Network(HostFilter(self._pinned), (f"{to.host}:{to.port}",), environment)
        with (given / "config").open("ab") as file:
            file.write(config.render(values))
        variables = {
            "GIT_DIR": f"{_INSIDE}/git",
            "GIT_CONFIG_SYSTEM": f"{_INSIDE}/given/config",
            "GIT_TERMINAL_PROMPT": "0",
        }
        return Spec(Path("/tmp"), variables, tuple(mounts), network=network), secrets

    async def _pinned(self, host: str, port: int) -> str:
        if (host.lower().strip("[]"), port) == (self.transfer.to.host, self.transfer.to.port):
            return ""
        return f"this git {self.transfer.call.verb} may reach {self.transfer.to.host} only"

    def _connection(
        self, home: Path, environment: dict[str, str]
    ) -> AbstractAsyncContextManager[None]:
        """HTTP needs nothing beside the sandbox's own proxy."""
        if self.transfer.to.scheme != "ssh":
            return nullcontext()
        service = "git-receive-pack" if self.transfer.call.verb == "push" else "git-upload-pack"
        argv = credentials.ssh_command(
            self.transfer.to, service, self.transfer.settings, environment
        )
        return ssh.serving(argv, environment, home / "given", home / "scratch/ssh.log")

    def _with_merge(self, mirror: Mirror, fetched: RemoteResult) -> RemoteResult:
        known, heads = refs.read(mirror.sides.inner, Watch()), []
        for commit, branch in _TO_MERGE.findall(mirror.sides.inner.own.text("FETCH_HEAD")):
            tracking = f"refs/remotes/{self.transfer.to.remote}/{branch}"
            heads.append(tracking if known.get(tracking) == commit else commit)
        if not heads:
            advice = "This branch tracks no remote branch. Name one: git pull <remote> <branch>\n"
            return replace(fetched, exit_code=1, errors=fetched.errors + advice)
        return replace(fetched, merge=(*self.transfer.call.merge_options, ".", *heads))


def _local_mounts(git_dir: Path, pushing: bool) -> list[Mount]:
    if not pushing:
        return [Mount.read(git_dir)]
    # Its hooks run in this sandbox, perhaps on what was pushed.
    fixed = (git_dir / name for name in ("hooks", "config"))
    return [
        Mount.write(git_dir),
        *(Mount.read(p) for p in fixed if p.resolve() == p and p.exists()),
    ]
