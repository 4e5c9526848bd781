"""Protects a workspace at the Landlock level: names what stays exposed, and repairs git."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from anyio.to_thread import run_sync
from msgspec.structs import replace

from fuse_daemon.engine.context import LoopContext
from fuse_daemon.features.workspace.git_sync import Tell
from fuse_daemon.features.workspace.layout import SandboxLayout
from fuse_daemon.features.workspace.protection_base import SandboxProtection
from fuse_sandbox import plan
from fuse_sandbox.diagnosis import unavailable
from fuse_sandbox.git import config
from fuse_sandbox.git.hidden import is_template
from fuse_sandbox.git.mounts import write_user_config
from fuse_sandbox.git.repair import GitRepair
from fuse_sandbox.spec import Mount, Spec
from fuse_sandbox.view.roots import Roots, real
from fuse_sandbox.view.survey import Kind

_MAX_NAMED = 5


class LandlockProtection(SandboxProtection):
    def __init__(self, context: LoopContext, layout: SandboxLayout, tell: Tell) -> None:
        """Blocking."""
        _require_private_homes(layout.roots)
        super().__init__(context, layout)
        self._tell = tell
        self._named: set[Path] = set()
        environment = {} if context.principal.remote else context.environment
        # Beside the scratch directory, so that it is removed with that after a crash.
        scratch = real(context.scratch)
        self._folder = Path(tempfile.mkdtemp(prefix=f"{scratch.name}-git", dir=scratch.parent))
        try:
            self.survey.refresh()
            self._git = git = GitRepair(layout.roots, environment, self._nested, self._folder)
            write_user_config(self._folder, git.settings, environment, seen_at=self._folder)
        except BaseException:
            self._release()
            raise
        mounts = [*layout.spec.mounts, Mount.read(self._folder)]
        # A subfolder's or a work tree's commits go to a folder outside the workspace.
        if git.layout and not plan.within(git.layout.common_dir, layout.roots.writable):
            mounts.append(Mount.write(git.layout.common_dir))
        own = config.grouped(setting for setting in git.settings if not setting.local)
        if hooks := config.last(own, "core.hookspath"):
            mounts += layout.roots.read_only(Path(config.expanded(hooks, environment)))
        variables = {**layout.spec.environment, "GIT_CONFIG_SYSTEM": str(self._folder / "config")}
        self._spec = replace(layout.spec, mounts=self._for_mode((*mounts,)), environment=variables)
        self.layers = plan.layers(self._spec)

    async def spec(self) -> Spec:
        return self._spec

    def warnings(self) -> tuple[str, ...]:
        return (*self.layout.warnings, *self._newly_exposed())

    async def attach(self, worker_pid: int) -> None:
        """Nothing is added from outside."""

    def needs_cover(self) -> bool:
        return not self.survey.is_current()

    async def cover(self, worker_pid: int, *, new_files: bool) -> bool:
        await run_sync(self.survey.refresh)
        await self._tell(self._newly_exposed())
        return True

    async def sync_git(self, *, quiet: bool, by_user: bool) -> bool:
        if not self._git.is_untouched():
            await self._tell(await run_sync(self._settle, quiet, by_user))
        return True

    async def share(self, worker_pid: int, root: Mount) -> bool:
        """Landlock's rules can only be tightened."""
        holder = self.layers.holder(root.target)
        allowed = not root.writable or bool(holder and holder.writable)
        return allowed and self.layers.shows(root.target)

    def close(self, *, trust_new: bool) -> tuple[str, ...]:
        try:
            self.survey.refresh()
            return () if trust_new or self._git.is_untouched() else (*self._settle(True, False),)
        finally:
            self._release()

    def _settle(self, quiet: bool, by_user: bool) -> list[str]:
        # In mode plan no command can have changed them.
        if by_user or self.read_only:
            self._git.accept()
            return []
        return self._git.repair(quiet=quiet)

    def _newly_exposed(self) -> Iterator[str]:
        new = set(self.survey.found(Kind.NAMED)) - self._named
        self._named |= new
        if exposed := sorted(str(path) for path in new if not is_template(path)):
            more = f" and {len(exposed) - _MAX_NAMED} more" * (len(exposed) > _MAX_NAMED)
            yield (
                f"Commands can read {', '.join(exposed[:_MAX_NAMED])}{more}: level landlock cannot "
                "hide a file in a shared folder. Keep secrets outside the workspace."
            )

    def _release(self) -> None:
        self.survey.inotify.close()
        shutil.rmtree(self._folder, ignore_errors=True)


def _require_private_homes(roots: Roots) -> None:
    for name, folder in (("HOME", roots.home), ("fuse's home", roots.private)):
        if roots.exposes(folder):
            raise unavailable(
                f"level landlock cannot hide {name}, {folder}, which lies in the workspace, "
                "a configured root or a system folder",
                "Start fuse in a project's folder, and share no folder above that one.",
            )
