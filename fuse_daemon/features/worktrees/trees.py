"""Makes the work tree of `--worktree NAME`, and removes it again if nothing changed.

Whoever uses a tree holds a shared lock on it. Making or removing it takes the exclusive lock.
"""

import fcntl
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import anyio
import msgspec
from anyio.to_thread import run_sync
from msgspec.structs import replace

from fuse_daemon.core import worktrees
from fuse_daemon.core.config.load import home_of, load_config
from fuse_daemon.core.errors import BadRequest, FuseError
from fuse_daemon.core.worktrees import TreeRecord
from fuse_sandbox.git import GitError, linked, recovery, refs, rules
from fuse_sandbox.git.layout import Layout, locate
from fuse_sandbox.tables import table
from fuse_sandbox.view.roots import enclosing_dot_git, real

MAX_NAME_BYTES = 100


class WorkTree(msgspec.Struct, frozen=True):
    path: Path
    name: str
    origin: Path
    fuse_home: Path
    environment: Mapping[str, str]

    __repr__ = object.__repr__  # It holds secrets.

    async def hold(self) -> IO[bytes]:
        """Makes the tree if it is missing. It stays until the returned file is closed."""
        with _explained(f"Cannot make the work tree {self.name}"):
            lock = self._open_lock()
            try:
                while not (take(lock, fcntl.LOCK_SH) and self._exists()):
                    if take(lock, fcntl.LOCK_EX):
                        with anyio.CancelScope(shield=True):
                            await self._make()
                    else:
                        fcntl.flock(lock, fcntl.LOCK_UN)
                        await anyio.sleep(0.05)
            except BaseException:
                lock.close()
                raise
            return lock

    async def leave(self) -> str:
        """Removes the tree if nothing in it has changed. Returns what the user should know."""
        with _explained(f"The work tree {self.path} stays"), self._open_lock() as lock:
            alone = take(lock, fcntl.LOCK_EX)
            if not self._exists():
                return ""
            record, layout = self._record(), locate(self.path / ".git")
            head, commit = refs.checked_out(await run_sync(linked.read_refs, layout))
            changed = [row for row in await self._git().status() if not _is_rebuildable(row)]
            branch = head.removeprefix("ref: refs/heads/")
            if changed or (branch, commit) != (self.name, record.base):
                return self._how_to_merge(branch, commit != record.base, changed)
            if not alone or real(self.environment.get("PWD", "/")).is_relative_to(self.path):
                return f"Nothing has changed in the work tree {self.path}, which is still in use."
            self._save(replace(record, base=""))
            await run_sync(linked.remove, layout, self.name, commit if record.owns_branch else "")
            self._save(replace(record, base="", owns_branch=False))
            what = "and its branch were" if record.owns_branch else "was"
            return f"Nothing changed, so the work tree {self.name} {what} removed."

    def _how_to_merge(self, branch: str, committed: bool, changed: list[str]) -> str:
        path, lines = self._as_typed(self.path), []
        uncommitted = [row for row in changed if not row.startswith("!!")]
        if uncommitted:
            lines.append(f"To commit the rest: (cd {path} && git add -A && git commit)")
        elif changed:
            lines.append(f"It holds files that git ignores, such as {changed[0][3:]}")
        if committed or uncommitted:
            lines.append(
                f"To merge it, in {self._as_typed(self.origin)}: git merge {shlex.quote(branch)}"
            )
        lines.append(f"To go on: fuse --worktree {shlex.quote(self.name)} --continue")
        lines.append(f"To remove it: git worktree remove {path}")
        return "\n  ".join([f"The work is in {path}, on {branch}.", *lines])

    def _as_typed(self, path: Path) -> str:
        if (home := real(home_of(self.environment))) in path.parents:
            return f"~/{shlex.quote(str(path.relative_to(home)))}"
        return shlex.quote(str(path))

    async def _make(self) -> None:
        if self._exists():
            return
        record, layout = self._record(), locate(self.origin / ".git")
        if not record.base and self.path.exists():
            # A crash left it half made or half removed. It holds nobody's work.
            await run_sync(recovery.remove, self.path)
        if other := await run_sync(linked.holder, layout, self.name):
            raise GitError(f"its branch is checked out in {other}. Choose another name")
        known = await run_sync(linked.read_refs, layout)
        existing = known.get(f"refs/heads/{self.name}", "")
        if not (base := existing or refs.checked_out(known)[1]):
            raise GitError(f"{self.origin} has no commit to start from. Make one first")
        record = replace(record, base="", owns_branch=not existing)
        self._save(record)
        await run_sync(linked.add, layout, self.path, self.name, "" if existing else base)
        try:
            await self._git().fill()
        except GitError:
            made = locate(self.path / ".git")
            await run_sync(linked.remove, made, self.name, "" if existing else base)
            raise
        self._save(replace(record, base=base))

    def _exists(self) -> bool:
        return bool(self._record().base) and (self.path / ".git").exists()

    def _record(self) -> TreeRecord:
        return worktrees.read_record(self.path) or TreeRecord(self.name, os.fsencode(self.origin))

    def _save(self, record: TreeRecord) -> None:
        draft = self.path.with_name(f".{self.path.name}.new")
        draft.write_bytes(msgspec.json.encode(record))
        draft.rename(worktrees.record_path(self.path))

    def _open_lock(self) -> IO[bytes]:
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        return self.path.with_name(f".{self.path.name}.lock").open("ab")

    def _git(self) -> linked.ConfinedGit:
        config = load_config(self.fuse_home, self.origin, self.environment).config
        state = self.fuse_home / "git"
        sandbox = config.sandbox
        return linked.ConfinedGit(
            self.path, state, self.environment, sandbox.enabled, sandbox.level
        )


def around(fuse_home: Path, directory: Path, environment: Mapping[str, str]) -> WorkTree | None:
    if found := worktrees.tree_around(fuse_home, directory):
        return WorkTree(found[0], found[1].name, found[1].origin_path, fuse_home, environment)
    return None


def named(
    fuse_home: Path, directory: Path, name: str, environment: Mapping[str, str]
) -> tuple[Path, WorkTree | None]:
    """The place of `directory` in the work tree of that name. No tree if that is the user's own."""
    if not is_valid_name(name):
        raise BadRequest(
            f"{name[:MAX_NAME_BYTES]!r} cannot name a branch. Use up to {MAX_NAME_BYTES} letters, "
            "digits, `-`, `_` and `/`."
        )
    directory = worktrees.project_directory(fuse_home, real(directory))
    with _explained(f"Cannot use the work tree {name}"):
        layout = _repository(directory, environment)
        origin = layout.dot_git.parent
        path, below = worktrees.tree_path(fuse_home, origin, name), directory.relative_to(origin)
        if (record := worktrees.read_record(path)) and record.name != name:
            raise GitError(f"its folder belongs to {record.name}. Choose another name")
        other = linked.holder(layout, name)
        if other == origin:
            raise GitError("that branch is checked out here. Choose another name")
        if other and other != path:
            return other / below, around(fuse_home, other, environment)
    return path / below, WorkTree(path, name, origin, fuse_home, environment)


def is_valid_name(name: str) -> bool:
    ref = f"refs/heads/{name}"
    plain = name.isprintable() and name[:1] not in "-" and name != "@"
    fits = plain and len(name.encode()) <= MAX_NAME_BYTES
    return fits and rules.is_ref_name(ref) and not rules.ref_refusal(ref, None)


def take(lock: IO[bytes], kind: int) -> bool:
    try:
        fcntl.flock(lock, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _repository(directory: Path, environment: Mapping[str, str]) -> Layout:
    dot_git: Path | None = directory / ".git"
    if not os.path.lexists(directory / ".git"):
        dot_git = enclosing_dot_git(directory, real(home_of(environment)))
    if dot_git is None:
        raise GitError(f"{directory} is in no git repository. Run `git init`, or drop --worktree")
    return locate(dot_git)


def _is_rebuildable(row: str) -> bool:
    """An ignored cache, such as a test run leaves."""
    names = set(table("scan")["skipped"]) - {".hg", ".svn"}
    return row.startswith("!!") and not names.isdisjoint(row[3:].split("/"))


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except (GitError, OSError) as error:
        raise FuseError(f"{failure}: {str(error).rstrip('.')}.") from error
