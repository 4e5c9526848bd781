"""The checkpoints of one workspace, as seen from outside the sandbox that does the work."""

import json
import os
import re
import tomllib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path

from msgspec import Struct

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.events import Json
from fuse_daemon.features.checkpoints.helper import HelperConnection, Notify, open_helper
from fuse_daemon.features.checkpoints.location import mark_folder, store_of
from fuse_sandbox.git import GitError
from fuse_sandbox.process import system_program
from fuse_sandbox.spec import Mount, SandboxError
from fuse_sandbox.tables import table
from fuse_sandbox.view.roots import enclosing_dot_git

_NAMED_PATHS = 50


async def _ignore(notice: str) -> None:
    pass


class CheckpointManager(Struct, frozen=True):
    config: Config
    workspace: Path
    user_home: Path
    fuse_home: Path
    # Gets what the user must hear, such as that the store was damaged.
    notify: Notify = _ignore
    # A remote principal's workspace has no part in a repository above it.
    remote: bool = False

    @property
    def store(self) -> Path:
        return store_of(self.fuse_home, self.workspace)

    @property
    def holds_home(self) -> bool:
        """Such a workspace gets no snapshots, which would copy the user's keys."""
        return self.user_home.resolve().is_relative_to(self.workspace)

    @asynccontextmanager
    async def helper(
        self, writes: bool = False, stand_in: Path | None = None
    ) -> AsyncIterator[HelperConnection]:
        """To read the store of a workspace that is gone, it runs in the empty folder `stand_in`."""
        store, workspace = self.store, stand_in or self.workspace
        repository = [] if stand_in else self._repository()
        try:
            store.mkdir(0o700, parents=True, exist_ok=True)
            mark_folder(store, self.workspace)
            git = system_program("git")
        except (SandboxError, OSError) as error:
            raise FuseError(str(error)) from error
        top = repository[0] if repository else workspace
        changed = {workspace, *(p for p in repository[2:] if workspace not in p.parents)}
        mounts = [Mount.read(top)] if top != workspace else []
        mounts += [*map(Mount.write if writes else Mount.read, changed), Mount.write(store)]
        setup = {
            "workspace": str(workspace),
            "store": str(store),
            "repository": list(map(str, repository)),
            "hidden": self._hidden(),
            "rebuildable": _rebuildable(),
            "git": git,
        }
        sandbox = self.config.sandbox
        async with open_helper(
            mounts, sandbox.enabled, setup, self.notify, sandbox.level
        ) as helper:
            yield helper

    def work_tree(self) -> Path | None:
        """The top of the repository that the workspace is in."""
        return next(iter(self._repository()), None)

    def note_undo(self, loop_id: str, paths: list[str], redo: bool) -> None:
        """Stores the undone paths for the model's next request. A redo cancels an unread note."""
        unread = self.take_undo_note(loop_id)
        if paths and not (redo and unread):
            with suppress(OSError):
                (notes := self.store / "undone").mkdir(exist_ok=True)
                (notes / loop_id).write_text(json.dumps([*paths, *unread][:_NAMED_PATHS]))

    def take_undo_note(self, loop_id: str) -> list[str]:
        note = self.store / "undone" / loop_id
        with suppress(OSError, ValueError, TypeError):
            content = note.read_bytes()
            note.unlink()
            return [str(path) for path in json.loads(content)][:_NAMED_PATHS]
        return []

    def _repository(self) -> list[Path]:
        """Its work tree, its own git directory, and the one that all its work trees share."""
        from fuse_sandbox.git.layout import locate

        dot_git: Path | None = self.workspace / ".git"
        if not self.remote and not os.path.lexists(self.workspace / ".git"):
            dot_git = enclosing_dot_git(self.workspace, self.user_home.resolve())
        with suppress(GitError, OSError):
            if dot_git:
                layout = locate(dot_git)
                return [dot_git.parent, layout.git_dir, layout.common_dir]
        return []

    def _hidden(self) -> list[str]:
        """What is never stored, as .gitignore patterns."""
        root = f"{self.workspace}/"
        patterns = ["/.fuse.local.yml"]
        for pattern in self.config.sandbox.hide:
            pattern = re.sub(r"^~(?=/)", lambda _: str(self.user_home), pattern).removeprefix("./")
            patterns.append(
                "/" + pattern.removeprefix(root) if pattern.startswith(root) else pattern
            )
        # A `!` brings back no more than what `hide` named.
        templates = [suffix.lstrip(".") for suffix in table("scan")["templates"]]
        patterns += [f"!{glob}{end}" for glob in patterns if glob[-2:] == ".*" for end in templates]
        if (home := str(self.fuse_home.resolve())).startswith(root):
            patterns.append("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", home.removeprefix(root)))
        return patterns


@cache
def _rebuildable() -> Json:
    return tomllib.loads(Path(__file__).with_name("rebuildable.toml").read_text())
