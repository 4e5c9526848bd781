"""Keeps every real `.git` of a workspace away from one sandbox, for as long as that lives."""

import json
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from fuse_sandbox.git import GitError, config, mounts, protected, recovery, wrapper
from fuse_sandbox.git.disarm import disarm
from fuse_sandbox.git.layout import Layout, inode, locate
from fuse_sandbox.git.mirror import Mirror
from fuse_sandbox.git.pins import Pins
from fuse_sandbox.spec import SYSTEM_PATH, Mount
from fuse_sandbox.view.roots import enclosing_dot_git
from fuse_sandbox.view.survey import LOCAL_CONFIG

MAX_MIRRORS = 16
# How long closing waits for a git of the user's that holds a lock.
CLOSING_SECONDS = 2.0


class Outcome(Struct, frozen=True):
    notes: tuple[str, ...] = ()
    # A `.git` or a protected path came, went or was damaged: stop the sandbox and close the guard.
    renew: bool = False


class GitGuard:
    def __init__(
        self,
        workspace: Path,
        state_dir: Path,
        environment: Mapping[str, str],
        nested: Iterable[Path] = (),
        write_roots: Iterable[Path] = (),
        is_hidden: Callable[[Path], bool] = lambda _: False,
    ) -> None:
        self.writable, self._is_hidden = (workspace, *write_roots), is_hidden
        self._pins: list[Pins] = []
        # The settings by which each mirror's pins were chosen.
        self._pinned_for: list[list[config.Setting]] = []
        self.workspace, self.user_environment = workspace, environment
        self._own = workspace / ".git"
        self.mirrors: list[Mirror] = []
        self.mounts: tuple[Mount, ...] = ()
        self.read_roots: tuple[Path, ...] = ()
        self.environment = {"GIT_CONFIG_SYSTEM": str(mounts.INSIDE / "config")}
        self._lock = threading.Lock()
        # Each guarded `.git`, with a descriptor that keeps its inode number from being reused.
        self._known: dict[Path, tuple[int, int]] = {}
        # Those that got no mirror, by the reason.
        self._refused: dict[str, list[Path]] = {}
        nested = list(nested)
        self._home_fd = -1
        try:
            self._notes = recovery.recover(state_dir, workspace, nested, environment)
            self.home, self._home_fd = recovery.claim(state_dir)
            self._start(nested)
        except BaseException as error:
            if self._home_fd >= 0:
                self._release(keep=False)
            if isinstance(error, OSError):
                raise GitError(f"Cannot protect the git directory: {error}") from error
            raise

    def mirror_at(self, directory: Path) -> Mirror | None:
        """The mirror of the innermost repository that holds this resolved path."""
        around = [m for m in self.mirrors if directory.is_relative_to(m.layout.dot_git.parent)]
        return max(around, key=lambda mirror: len(mirror.layout.dot_git.parts), default=None)

    def idle(self, nested: Iterable[Path] = ()) -> bool:
        if not self._lock.acquire(blocking=False):
            return False
        try:
            settled = not self._notes and all(mirror.idle() for mirror in self.mirrors)
            return settled and not self._replaced(nested) and self._pins_hold()
        finally:
            self._lock.release()

    @property
    def shared_folder(self) -> Path:
        """The sandbox reads it as `mounts.INSIDE`."""
        return self.home / "inside"

    @property
    def links(self) -> list[Mount]:
        """Symlinks to hold in place. Bubblewrap cannot: add them before any command runs."""
        links = {link: to for pins in self._pins for link, to in pins.wanted.links.items()}
        return [Mount.link(Path(to), link) for link, to in links.items()]

    @property
    def saved(self) -> bool:
        """False while changes wait for another git's lock."""
        return all(mirror.saved for mirror in self.mirrors)

    def sync(self, nested: Iterable[Path] = (), quiet: bool = False) -> Outcome:
        """`quiet`: no process lives in the sandbox."""
        with self._lock:
            if self._home_fd < 0:
                return Outcome()
            notes, self._notes = self._notes, []
            intact = [mirror for mirror in self.mirrors if mirror.intact()]
            notes += [note for mirror in intact for note in mirror.sync(quiet)]
            fit = intact == self.mirrors and not self._replaced(nested)
            return Outcome(tuple(notes), not (fit and self._pins_hold() and self._pins_suffice()))

    def close(self, nested: Iterable[Path] = (), trust_new: bool = False) -> tuple[str, ...]:
        """Call it when no process of the sandbox lives."""
        with self._lock:
            if self._home_fd < 0:
                return ()
            finished = False
            try:
                notes = self._notes + [note for mirror in self.mirrors for note in _last(mirror)]
                if not trust_new:
                    known = [number for _, number in self._known.values()]
                    exposed = filter(self._writable, self._replaced(nested))
                    notes += disarm(exposed, known, self.home)
                finished = self.saved
            finally:
                self._release(keep=not finished)
            return tuple(notes)

    def _pins_hold(self) -> bool:
        return all(pins.hold() for pins in self._pins)

    def _pins_suffice(self) -> bool:
        """False once the user's config names other paths."""
        for mirror, pins, known in zip(self.mirrors, self._pins, self._pinned_for, strict=False):
            if mirror.settings != known:
                if self._protected(mirror.layout, mirror.settings) != pins.wanted:
                    return False
                known[:] = mirror.settings
        return True

    def _protected(
        self, layout: Layout | None, settings: list[config.Setting]
    ) -> protected.Protected:
        return protected.find(
            layout, settings, self.user_environment, self.writable, self._is_hidden
        )

    def _replaced(self, nested: Iterable[Path]) -> list[Path]:
        paths = {self._own, *nested, *self._known}
        paths.update(path for mirror in self.mirrors for path in mirror.gitlinks)
        return [path for path in paths if self._inode(path) != self._known.get(path, (0, 0))[1]]

    def _inode(self, path: Path) -> int:
        # Resolving a path is most of the cost of `idle`, and no command can move the workspace.
        return inode(path, resolved=path == self._own)

    def _writable(self, path: Path) -> bool:
        above = any(path.is_relative_to(root) for root in self.read_roots)
        return path.is_relative_to(self.workspace) or not above

    def _start(self, nested: list[Path]) -> None:
        self.shared_folder.mkdir()
        (self.home / "empty").mkdir()
        self.mounts = (Mount.read(self.shared_folder, mounts.INSIDE),)
        top = self._own
        if not inode(top) and (home := self.user_environment.get("HOME")):
            top = enclosing_dot_git(self.workspace, Path(home).resolve()) or top
        self._guard(top)
        if self.mirrors and top.parent != self.workspace:
            # Without the rest of the work tree, `git commit -a` would record it as deleted.
            self.read_roots = (top.parent,)
        main = self.mirrors[0].settings if self.mirrors else None
        for path in sorted(nested):
            self._guard(path)
        while unguarded := [p for p in self._replaced(()) if p not in self._known]:
            for path in unguarded:
                self._guard(path)
        for reason, (first, *others) in self._refused.items():
            more = f" and {len(others)} more" if others else ""
            self._notes.append(f"Git cannot use {first}{more} in the sandbox: {reason}.")
        if main is None and shutil.which("git", path=SYSTEM_PATH):
            main = config.read_settings(None, self.user_environment)
        self._protect(main or [])
        record = {
            "version": recovery.VERSION,
            "workspace": str(self.workspace),
            "known": [number for _, number in self._known.values()],
            "mirrors": {m.home.name: str(m.layout.dot_git) for m in self.mirrors},
        }
        (self.home / "record.tmp").write_text(json.dumps(record))
        (self.home / "record.tmp").rename(self.home / recovery.RECORD)

    def _protect(self, main: list[config.Setting]) -> None:
        """Pins what git loads from writable places, and sets git up for the sandbox."""
        inside, read_only = self.shared_folder, {}
        repositories: list[tuple[Layout | None, list[config.Setting]]]
        repositories = [(mirror.layout, mirror.settings) for mirror in self.mirrors]
        for layout, settings in repositories or [(None, main)]:
            self._pins.append(pins := Pins(self._protected(layout, settings), layout, self.home))
            self._pinned_for.append(list(settings))
            self._notes += pins.notes
            self.mounts += tuple(pins.mounts)
            if layout:
                top = layout.dot_git.parent
                fixed = [mount.target for mount in pins.mounts if not mount.writable]
                fixed += filter(os.path.exists, [self.workspace / LOCAL_CONFIG])
                read_only[top] = [path for path in fixed if top in path.parents]
        ignored = self._pins[0].patterns
        mounts.write_user_config(inside, main, self.user_environment, ignored)
        if self.mirrors:
            self.mounts += tuple(
                wrapper.install(inside, read_only, self.writable, self.user_environment)
            )

    def _guard(self, dot_git: Path) -> None:
        if dot_git in self._known or not inode(dot_git):
            return
        fd = os.open(dot_git, os.O_PATH | os.O_NOFOLLOW)
        self._known[dot_git] = (fd, os.fstat(fd).st_ino)
        home = self.home / str(len(self._known))
        try:
            if len(self.mirrors) >= MAX_MIRRORS:
                advice = "Start fuse in the one that you need"
                raise GitError(f"only {MAX_MIRRORS} repositories are served. {advice}")
            mirror = Mirror.create(
                locate(dot_git), home, mounts.real_objects(home), self.user_environment
            )
        except (OSError, GitError) as error:
            self.mounts += mounts.cover(dot_git, self.workspace, self.home / "empty")
            self._refused.setdefault(str(error), []).append(dot_git)
            return
        self.mirrors.append(mirror)
        self.mounts += mounts.for_mirror(mirror, self.workspace, self.home / "empty")

    def _release(self, keep: bool) -> None:
        for pins in self._pins:
            pins.release()
        for mirror in self.mirrors:
            mirror.close()
        for fd, _ in self._known.values():
            os.close(fd)
        self.mirrors, self._known = [], {}
        if not keep:
            with suppress(OSError):
                recovery.remove(self.home)
        os.close(self._home_fd)
        self._home_fd = -1


def _last(mirror: Mirror) -> list[str]:
    """The last sync of a mirror."""
    deadline = time.monotonic() + CLOSING_SECONDS
    notes = mirror.sync(quiet=True)
    while not mirror.saved and time.monotonic() < deadline:
        time.sleep(0.1)
        notes += mirror.sync(quiet=True)
    return notes if mirror.saved else notes + mirror.park()
