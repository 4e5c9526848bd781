"""One repository's private git directory, which the sandbox gets in place of the real one."""

import json
import os
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from fuse_sandbox.git import (
    Changing,
    GitError,
    checkout,
    config,
    objects,
    refs,
    rules,
    settings,
    shallow,
    state,
    transaction,
    worktrees,
)
from fuse_sandbox.git.folder import Folder, Watch
from fuse_sandbox.git.layout import Layout
from fuse_sandbox.git.sides import Base, Side, Sides

_PARTS = ("config", "shallow", "refs", "reflogs", "state", "worktrees")
# They describe the checkout, so they wait while that cannot cross.
_AFTER_REFS = ("reflogs", "state")
_ATTEMPTS = 3
_WIPED = (
    "The sandbox's copy of {} was damaged, and has been renewed; the repository is unharmed. "
    "Removing a repository needs `unsandboxed: true`."
)


def make_scratch(path: Path, objects: Path, values: config.Values) -> None:
    """A git directory with no history of its own, which reads that of another."""
    for name in ("objects/info", "objects/pack", "refs/heads", "refs/tags"):
        (path / name).mkdir(parents=True)
    (path / "objects/info/alternates").write_bytes(os.fsencode(f"{objects}\n"))
    (path / "config").write_bytes(config.render(config.skeleton(values)))
    (path / "HEAD").write_text("ref: refs/heads/unborn\n")


class Mirror:
    def __init__(self, layout: Layout, home: Path, environment: Mapping[str, str]) -> None:
        """Opens the mirror in `home`, as `create` or a daemon that has died left it."""
        self.layout, self.home = layout, home
        with ExitStack() as stack:
            paths = {layout.git_dir, layout.common_dir, home / "git", home / "scratch"}
            opened = {path: stack.enter_context(closing(Folder(path))) for path in paths}
            inner, scratch = opened[home / "git"], opened[home / "scratch"]
            real = Side(opened[layout.git_dir], opened[layout.common_dir])
            self.sides = Sides(real, Side(inner, inner), scratch, environment)
            self._saved = scratch.read("base.json") or b"{}"
            self._bases: dict[str, Base] = {name: {} for name in (*_PARTS, "index")}
            self._bases |= json.loads(self._saved)
            # Version 1 of a mirror kept this among the state files.
            self._bases["state"].pop("shallow", None)
            self._overruled = False
            self._watches: dict[str, Watch] = {}
            self._failure = ""
            self.close = stack.pop_all().close

    @classmethod
    def create(
        cls, layout: Layout, home: Path, inside: Path, environment: Mapping[str, str]
    ) -> "Mirror":
        """`inside` is where the sandbox will find the real objects."""
        make_scratch(home / "git", inside, {})
        make_scratch(home / "scratch", layout.common_dir / "objects", {})
        for name in ("HEAD", "config"):
            (home / "git" / name).unlink()
        (home / "git/hooks").mkdir()
        (home / "scratch" / worktrees.FOLDER).mkdir()
        # A work tree or submodule made here would be broken for the user, so making one fails.
        for name in ("worktrees", "modules"):
            (home / "git" / name).mkdir(0o555)
        mirror = cls(layout, home, environment)
        try:
            mirror._run("config")
            given = mirror._bases["config"]["given"]
            mirror.sides.scratch.write("config", config.render(config.skeleton(given)))
            with transaction.turn(mirror.sides.real.common):
                refs.seed(mirror.sides, mirror._bases["refs"])
                for name in _PARTS:
                    mirror._run(name)
            mirror._save()
        except BaseException:
            mirror.close()
            raise
        return mirror

    @property
    def gitlinks(self) -> list[Path]:
        """The `.git` of each submodule, where the user's `git status` looks."""
        paths = self._bases["index"].get("gitlinks", [])
        return [self.layout.dot_git.parent / path / ".git" for path in paths]

    @property
    def settings(self) -> list[config.Setting]:
        return self.sides.settings

    @property
    def private_settings(self) -> config.Values:
        """Those that a command made, and that hold inside the sandbox only."""
        return dict(self._bases["config"].get("private", {}))

    @property
    def saved(self) -> bool:
        return not self._failure

    def idle(self) -> bool:
        return all(name in self._watches and self._watches[name].quiet() for name in _PARTS)

    def intact(self) -> bool:
        """False after `rm -rf .git`, which must not pass for the deletion of every branch."""
        inner = self.sides.inner.own
        try:
            parts = all(inner.stamp(name) for name in ("refs", "objects", "packed-refs"))
            return parts and rules.is_ref_value(inner.text("HEAD"))
        except (OSError, GitError):
            return False

    def sync(self, quiet: bool = False) -> list[str]:
        """Notes on what was done. A part that fails is tried again at the next sync.

        `quiet`: no process lives in the sandbox.
        """
        if not self.intact():
            return [_WIPED.format(self.layout.dot_git)]
        real = self.sides.real
        if not real.own.stamp("HEAD"):
            return []  # The user has deleted the repository.
        self.sides.published.clear()
        try:
            with transaction.writing(real.own, real.common) as writer:
                if quiet:
                    checkout.tidy(self.sides, self._bases["refs"])
                failures = self._run_all(writer)
            self._save()
            if not failures:
                objects.forget_published(self.sides)
        except (OSError, GitError) as error:
            failures = [str(error)]
        notes, self.sides.notes[:] = list(dict.fromkeys(self.sides.notes)), []
        failure, before = "; ".join(failures), self._failure
        self._failure = failure
        if failure and failure != before:
            notes.append(f"{self.layout.dot_git} is not yet in step with the sandbox ({failure}).")
        elif before and not failure:
            notes.append(f"{self.layout.dot_git} is in step with the sandbox again.")
        return notes

    def recover(self) -> list[str]:
        """Syncs a mirror whose daemon died, perhaps in the middle of a sync."""
        real = self.sides.real
        with transaction.turn(real.common):
            transaction.remove_own_locks(real.own, real.common, self.sides.scratch)
        before = refs.read(real, Watch()), real.own.stamp("index")
        notes = self.sync(quiet=True)
        after = refs.read(real, Watch())
        if names := sorted({name for name, _ in before[0].items() ^ after.items()}):
            changed = ", ".join(name.removeprefix("refs/heads/") for name in names[:10])
        else:
            changed = "the index" if real.own.stamp("index") != before[1] else ""
        if changed:
            notes.append(
                f"An earlier task ended before its git changes reached {self.layout.dot_git}. "
                f"They are there now, and changed {changed}."
            )
        return notes

    def park(self) -> list[str]:
        """For a mirror that closes unsaved: makes its last commit visible meanwhile."""
        note = "The rest is saved when fuse next starts in this directory."
        real = self.sides.real
        with suppress(OSError, GitError), transaction.writing(real.own, real.common):
            if branch := checkout.park(self.sides, self._bases["refs"]):
                note = f"The task's last commit is on the branch {branch} for now. {note}"
        return [f"{self.layout.dot_git} could not be updated ({self._failure}). {note}"]

    def _run_all(self, writer: transaction.Writer) -> list[str]:
        failures: dict[str, str] = {}
        for name in _PARTS:
            if name in _AFTER_REFS and "refs" in failures:
                continue
            try:
                if name not in self._watches or not self._watches[name].quiet():
                    self._run(name, writer)
            except (OSError, GitError) as error:
                failures[name] = f"{name}: {error}"
        return list(failures.values())

    def _run(self, name: str, writer: transaction.Writer | None = None) -> None:
        self._watches.pop(name, None)
        for attempts_left in reversed(range(_ATTEMPTS)):
            watch = Watch()
            try:
                self._sync_part(name, watch, writer)
            except Changing:
                if not attempts_left:
                    raise
            else:
                self._watches[name] = watch
                return

    def _sync_part(self, name: str, watch: Watch, writer: transaction.Writer | None) -> None:
        sides, base = self.sides, self._bases[name]
        match name:
            case "config":
                settings.sync(sides, base, watch)
            case "shallow":
                shallow.sync(sides, base, watch)
            case "refs":
                if checkout.sync(sides, base, self._bases["index"], watch, writer):
                    self._overruled = True
                    self._watches.pop("state", None)
            case "reflogs":
                state.sync_reflogs(sides, base, watch)
            case "state":
                state.sync_state(sides, base, watch, self._overruled)
                self._overruled = False
            case "worktrees":
                worktrees.sync(sides, base, watch)

    def _save(self) -> None:
        if (content := json.dumps(self._bases).encode()) != self._saved:
            self.sides.scratch.write("base.json", content)
            self._saved = content
