"""Keeps one sandbox's covers and git directories in step with the host's files."""

from itertools import filterfalse
from pathlib import Path

from anyio.to_thread import run_sync
from msgspec.structs import replace

from fuse_daemon.engine.context import LoopContext
from fuse_daemon.features.workspace.git_sync import GitSync, Tell
from fuse_daemon.features.workspace.layout import SandboxLayout
from fuse_daemon.features.workspace.private import PrivateWrites
from fuse_daemon.features.workspace.protection_base import SandboxProtection
from fuse_sandbox import plan
from fuse_sandbox.git import config, protected
from fuse_sandbox.git.guard import GitGuard
from fuse_sandbox.git.hidden import Ledger, ignored, is_template
from fuse_sandbox.git.layout import Layout
from fuse_sandbox.spec import Mount, SandboxError, Spec
from fuse_sandbox.view.attach import attach
from fuse_sandbox.view.covers import amend, covers, is_present, missing
from fuse_sandbox.view.roots import real
from fuse_sandbox.view.survey import MAX_DIRECTORIES, Kind

_ATTEMPTS = 5


class Protection(SandboxProtection):
    git_sync: GitSync

    def __init__(self, context: LoopContext, layout: SandboxLayout, tell: Tell) -> None:
        """Blocking."""
        super().__init__(context, layout)
        hide = context.config.sandbox.hide
        self._ledger = Ledger(layout.state / "hidden.json", hide)
        self._undecided = False
        # What git did not ignore when last asked. It is asked again when no command runs.
        self._shown: set[Path] = set()
        try:
            self.survey.refresh()
            environment = {} if context.principal.remote else context.environment
            state = layout.roots.private / "git"
            workspace, *write_roots = layout.roots.writable
            self.git = GitGuard(
                workspace, state, environment, self._nested(), write_roots, layout.roots.is_covered
            )
        except BaseException:
            self.survey.inotify.close()
            raise
        self.git_sync = GitSync(self.git, self._nested, tell)
        self._base = replace(
            layout.spec,
            mounts=self._for_mode((*layout.spec.mounts, *self.git.mounts)),
            environment={**layout.spec.environment, **self.git.environment},
        )
        self.layers = plan.layers(self._base)

    async def spec(self) -> Spec:
        await self._choose_covers(0, new_files=True)
        return replace(self._base, mounts=(*self._base.mounts, *self.covers))

    def warnings(self) -> tuple[str, ...]:
        incomplete = (
            f"`sandbox.hide` covers only the first {MAX_DIRECTORIES} directories here. "
            "Start fuse in a smaller directory."
        )
        return self.layout.warnings + (() if self.survey.complete else (incomplete,))

    async def attach(self, worker_pid: int) -> None:
        """Once the sandbox runs. A stray write goes to HOME, or beside the workspace."""
        roots = self.layout.roots
        places = {self.layout.spec.home or roots.home, roots.top.parent} - {Path("/tmp")}
        private = [place for place in places if not self.layers.is_shared(place)]
        self.private_writes = PrivateWrites(private, worker_pid)
        if (links := self.git.links) and not await amend(worker_pid, links, roots):
            raise SandboxError(
                f"Git loads hooks or settings through the symlink {links[0].target}, which the "
                "sandbox cannot hold in place. Name the real path in git's config."
            )

    async def cover(self, worker_pid: int, *, new_files: bool) -> bool:
        """Whether the sandbox is fit to go on.

        While a command runs, `new_files` is false: a template, its plain copy, or a new dot file
        in HOME is left to that command.
        """
        # A running process may remove a file just before its cover.
        for _ in range(_ATTEMPTS):
            await run_sync(self.survey.refresh)
            await self._choose_covers(worker_pid, new_files=new_files)
            if not (absent := missing(worker_pid, self.covers)):
                return True
            amended = await amend(worker_pid, absent, self.layout.roots)
            absent = missing(worker_pid, absent)
            if amended and not absent:
                return True
        # Each was gone before its cover. Whatever came since makes the survey stale again.
        return amended and not any(is_present(mount.target) for mount in absent)

    async def share(self, worker_pid: int, root: Mount) -> bool:
        """Adds a root to the live sandbox. If that fails, the sandbox is not fit to go on."""
        path, before, roots = root.target, self.layers, self.layout.roots
        holder = before.holder(path)
        if self.covers.holder(path) or (root.writable and await run_sync(self._git_loads, path)):
            return False
        if before.shows(path) and (not root.writable or (holder and holder.writable)):
            return True
        readable = (roots.top, *roots.readable)
        self.layout = self.layout.with_root(root)
        unlocked = [Mount.read(each) for each in readable if plan.within(each, [path])]
        mounts = [
            Mount.write(each.target) if root.writable and each in unlocked else each
            for each in self._base.mounts
        ]
        self._base = replace(self._base, mounts=(*mounts, root))
        self.layers = plan.layers(self._base)
        self.survey.widen(self.layout.roots)
        await run_sync(self.survey.refresh)
        await self._choose_covers(worker_pid, new_files=True)
        attached = await attach(worker_pid, root, before, self.covers, readable)
        self.private_writes.forget_under(path)
        return attached and await self.cover(worker_pid, new_files=True)

    async def sync_git(self, *, quiet: bool, by_user: bool) -> bool:
        return await self.git_sync.sync(quiet=quiet)

    def needs_cover(self) -> bool:
        return not self.survey.is_current() or self._undecided

    def close(self, *, trust_new: bool) -> tuple[str, ...]:
        """Blocking. Call it when no process of the sandbox lives."""
        try:
            self.survey.refresh()
            return self.git.close(self._nested(), trust_new)
        finally:
            self.survey.inotify.close()

    def _git_loads(self, root: Path) -> bool:
        """Whether the user's git runs hooks or reads settings there. Only a start pins those."""
        environment, is_hidden = self.git.user_environment, self.layout.roots.is_covered
        repositories: list[tuple[Layout | None, list[config.Setting]]]
        repositories = [(mirror.layout, mirror.settings) for mirror in self.git.mirrors]
        for layout, settings in repositories or [(None, config.read_settings(None, environment))]:
            found = protected.find(layout, settings, environment, [root], is_hidden)
            paths = (*found.paths, *found.links, *found.roots)
            if not all(plan.within(path, self.git.writable) for path in paths):
                return True
        return False

    def _named(self, everything: bool) -> set[Path]:
        """What `hide` names and is not hidden yet. A link stands for its target."""
        paths = set(map(real, self.survey.found(Kind.NAMED))) - self._ledger.load()
        paths = {path for path in paths if plan.within(path.parent, self.layout.roots.shared())}
        return paths if everything else set(filterfalse(is_template, paths - self._shown))

    async def _choose_covers(self, worker_pid: int, *, new_files: bool) -> None:
        roots = self.layout.roots
        self._undecided = True
        new: set[Path] = set()
        named = await run_sync(self._named, new_files) if self.survey.found(Kind.NAMED) else set()
        if named:
            shown = (*roots.shared(), *self.git.read_roots)
            mounts = [*map(Mount.read, shown)]
            mounts += [Mount.read(mount.source, mount.target) for mount in self.git.mounts]
            spec = Spec(environment=self.git.environment, mounts=tuple(mounts))
            new = await ignored(named, roots.shared(), spec)
        self._shown = (named if new_files else self._shown | named) - new

        def choose() -> list[Mount]:
            hidden = self._ledger.update(new)
            wanted = covers(roots, self.survey, hidden, self.layers, worker_pid)
            known = hidden.union(mount.target for mount in self.covers)
            return [mount for mount in wanted if new_files or mount.target in known]

        self.covers = plan.Layers(await run_sync(choose))
        self._undecided = not new_files
