"""Adds, fills, inspects and removes a linked work tree. None of the repository's code runs outside.

Git outside the sandbox only writes the branch and the work tree's record, with hooks off. Whatever
reads or writes the files may run a filter, so it runs in a sandbox.
"""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import anyio
from anyio.to_thread import run_sync
from msgspec import Struct

from fuse_sandbox.git import GitError, config, mounts, recovery, refs, transaction
from fuse_sandbox.git.command import NO_CONFIG, git, program
from fuse_sandbox.git.folder import Folder, Watch
from fuse_sandbox.git.layout import Layout, locate
from fuse_sandbox.git.mirror import Mirror
from fuse_sandbox.git.sides import Side
from fuse_sandbox.process import run_process
from fuse_sandbox.spec import Mount, SandboxError, SandboxLevel, Spec

_INERT = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")
_CHECKOUT_SECONDS = 1800


@contextmanager
def _opened(layout: Layout) -> Iterator[Side]:
    with closing(Folder(layout.git_dir)) as own, closing(Folder(layout.common_dir)) as common:
        yield Side(own, common)


def read_refs(layout: Layout) -> dict[str, str]:
    with _opened(layout) as side:
        return refs.read(side, Watch())


def holder(layout: Layout, branch: str) -> Path | None:
    """The existing work tree that has this branch checked out."""
    with closing(Folder(layout.common_dir)) as common:
        heads = {"HEAD": layout.common_dir} if layout.common_dir.name == ".git" else {}
        for name in common.entries("worktrees"):
            record = layout.common_dir / "worktrees" / name
            heads[f"worktrees/{name}/HEAD"] = record / common.text(f"worktrees/{name}/gitdir")
        for head, dot_git in heads.items():
            if common.text(head) == f"ref: refs/heads/{branch}" and os.path.lexists(dot_git):
                return dot_git.resolve().parent
    return None


def add(layout: Layout, path: Path, branch: str, start: str) -> None:
    """An empty work tree. With `start`, a commit, the branch is made too."""
    where = ["-b", branch, str(path), start] if start else [str(path), branch]
    with _opened(layout) as side, transaction.turn(side.common):
        # Forced, as git still has the record of a work tree whose folder was deleted.
        words = ("worktree", "add", "--no-checkout", "--force", *where)
        git(*_INERT, *words, git_dir=side.own)


def remove(layout: Layout, branch: str, commit: str) -> None:
    """Removes a work tree. With `commit`, its branch goes too, if it still is there."""
    with closing(Folder(layout.common_dir)) as common, transaction.turn(common):
        recovery.remove(layout.git_dir)
        if commit:
            git(*_INERT, "update-ref", "-d", f"refs/heads/{branch}", commit, git_dir=common)
    recovery.remove(layout.dot_git.parent)


class ConfinedGit(Struct, frozen=True):
    """Runs git on one work tree, in a sandbox that has that tree and no network."""

    path: Path
    state_dir: Path
    environment: Mapping[str, str]
    # False if the user has turned the sandbox off. Then no filter runs at all.
    sandboxed: bool
    level: SandboxLevel = "full"

    __repr__ = object.__repr__  # It holds secrets.

    async def fill(self) -> None:
        await self._run(("read-tree", "-u", "--reset", "HEAD"), writes=True)

    async def status(self) -> list[str]:
        """Each changed, untracked or ignored path, after its two letters and a space."""
        options = ("--porcelain", "-z", "--no-renames", "--ignored=matching", "-unormal")
        output = await self._run(("status", *options), writes=False)
        return os.fsdecode(output).split("\0")[:-1]

    async def _run(self, words: Sequence[str], writes: bool) -> bytes:
        self.state_dir.mkdir(0o700, parents=True, exist_ok=True)
        home = Path(tempfile.mkdtemp(dir=self.state_dir)).resolve()
        try:
            mirror, spec = await run_sync(self._prepare, home, writes)
            with closing(mirror):
                argv = [program("git"), *_INERT, *words]
                done = await run_process(spec, argv, timeout=_CHECKOUT_SECONDS)
                if done.code:
                    raise GitError(done.stderr.decode(errors="replace")[-500:].strip())
                if writes and (notes := await run_sync(mirror.sync, True)) and not mirror.saved:
                    raise GitError(" ".join(notes))
                return done.stdout
        except (OSError, SandboxError) as error:
            raise GitError(str(error) or "it took too long") from error
        finally:
            with anyio.CancelScope(shield=True):
                await run_sync(recovery.remove, home)

    def _prepare(self, home: Path, writes: bool) -> tuple[Mirror, Spec]:
        layout, given = locate(self.path / ".git"), home / "given"
        mounted = self.sandboxed and self.level == "full"
        objects = mounts.real_objects(home) if mounted else layout.common_dir / "objects"
        given.mkdir()
        mirror = Mirror.create(layout, home, objects, self.environment)
        mounts.write_user_config(given, mirror.settings, self.environment)
        if mounted:
            shown = (
                (Mount.write if writes else Mount.read)(self.path),
                Mount.read(given, mounts.INSIDE),
                *mounts.for_mirror(mirror, self.path, given),
            )
            variables = {"GIT_CONFIG_SYSTEM": str(mounts.INSIDE / "config")}
            return mirror, Spec(self.path, variables, shown, Path("/home/fuse"))
        filters = [key for key in config.grouped(mirror.settings) if key.startswith("filter.")]
        variables = {
            "GIT_DIR": str(home / "git"),
            "GIT_CONFIG_GLOBAL": NO_CONFIG["GIT_CONFIG_GLOBAL"],
            "GIT_CONFIG_SYSTEM": str(given / "config"),
            # A partial clone would fetch what it lacks.
            "GIT_ALLOW_PROTOCOL": "",
            "GIT_CONFIG_COUNT": str(len(filters)),
        }
        for number, key in enumerate(filters):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": ""}
        tree = (Mount.write if writes else Mount.read)(self.path)
        allowed = (tree, Mount.write(home), Mount.read(objects))
        return mirror, Spec(self.path, variables, allowed, enabled=self.sandboxed, level=self.level)
