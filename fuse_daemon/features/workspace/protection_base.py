"""What the supervisor and the tools need from a sandbox's protection, at either level."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from fuse_daemon.engine.context import LoopContext
from fuse_daemon.features.workspace.layout import SandboxLayout
from fuse_daemon.features.workspace.private import PrivateWrites
from fuse_daemon.features.workspace.reserved import Reserved
from fuse_sandbox import plan
from fuse_sandbox.spec import Mount, Spec
from fuse_sandbox.view.roots import real
from fuse_sandbox.view.survey import Kind, Survey

if TYPE_CHECKING:
    from fuse_daemon.features.workspace.git_sync import GitSync


class SandboxProtection(ABC):
    # What the sandbox is given, without its covers.
    layers: plan.Layers
    # Only the full level has git mirrors.
    git_sync: "GitSync | None" = None

    def __init__(self, context: LoopContext, layout: SandboxLayout) -> None:
        self.layout = layout
        self.read_only = context.read_only()
        self.covers = plan.Layers()
        self.private_writes = PrivateWrites([], 0)
        self.reserved = Reserved(layout.roots, layout.state)
        self.survey = Survey(layout.roots, context.config.sandbox.hide)
        self._own = [real(context.scratch), layout.state]

    @abstractmethod
    async def spec(self) -> Spec: ...

    @abstractmethod
    def warnings(self) -> tuple[str, ...]: ...

    @abstractmethod
    async def attach(self, worker_pid: int) -> None:
        """Call it once the sandbox runs."""

    @abstractmethod
    def needs_cover(self) -> bool: ...

    @abstractmethod
    async def cover(self, worker_pid: int, *, new_files: bool) -> bool:
        """Whether the sandbox is fit to go on."""

    @abstractmethod
    async def sync_git(self, *, quiet: bool, by_user: bool) -> bool:
        """Whether the sandbox is fit to go on. `quiet`: no process lives in it."""

    @abstractmethod
    async def share(self, worker_pid: int, root: Mount) -> bool:
        """Whether the root could be added to the live sandbox."""

    @abstractmethod
    def close(self, *, trust_new: bool) -> tuple[str, ...]:
        """Blocking. Call it when no process of the sandbox lives."""

    def _for_mode(self, mounts: tuple[Mount, ...]) -> tuple[Mount, ...]:
        """In mode plan only fuse's own folders stay writable."""
        if not self.read_only:
            return mounts
        return tuple(
            replace(each, kind="read")
            if each.writable and not plan.within(each.source, self._own)
            else each
            for each in mounts
        )

    def _nested(self) -> list[Path]:
        workspace = self.layout.roots.workspace
        below = (path for path in self.survey.found(Kind.GIT) if plan.within(path, [workspace]))
        return [path for path in below if len(path.parts) > len(workspace.parts) + 1]
