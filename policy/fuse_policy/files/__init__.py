"""Judges reads and writes by where they would really land. Looks at names, never at contents."""

import os
import re
from collections import deque
from collections.abc import Container, Iterator
from functools import cached_property

from fuse_policy.files.private_paths import in_private_tmp, is_spare_git_file
from fuse_policy.files.resolver import PathResolver
from fuse_policy.files.tracked import is_tracked
from fuse_policy.findings import Finding, Level, quote
from fuse_policy.sensitive import PathRule, hidden_rule, inside, path_rules
from fuse_policy.types import Concern, Mode, Place, Settings

MAX_TREE_ENTRIES = 2_000
_STEPS_PER_INDEX_READ = 50
_TEST_ENVIRONMENT = re.compile(r"\.env\.(?:test|testing|e2e|ci)(?:\.local)?|test\.env")
_NOT_ENTERED = frozenset((".git", "node_modules", "__pycache__", ".venv", "site-packages"))


class PathChecker(PathResolver):
    def __init__(self, settings: Settings, place: Place) -> None:
        super().__init__(place)
        self._settings = settings
        self.trusts_sandbox = (
            settings.mode is Mode.AUTO and settings.trust_sandbox and place.sandboxed
        )
        self._has_mounts = place.sandboxed and place.sandbox_level == "full"
        self._searched: dict[str, Finding | None] = {}
        self._hidden = hidden_rule(settings.hide, place.workspace, place.home)
        self._secrets = (*path_rules("secret", place.home), self._hidden)
        own = tuple(root for root in (place.workspace, place.scratch) if root)
        extra = (self.resolve(self.absolute(root)) for root in settings.write_roots)
        # What a command could have changed in any mode, and what it may change in this one.
        self._writable = (*own, *extra)
        self.roots = self._writable if settings.mode is Mode.AUTO else own

    def read(self, path: str, tree: bool = False) -> Finding | None:
        real, written = self.resolve_for_reading(path), os.path.normpath(path)
        if self.is_private(real) and (real == "/tmp" or not os.path.lexists(real)):
            return None  # It holds only what commands put there.
        if self._is_shared_settings(real) and self._is_shared_settings(written):
            return None
        finding = self._secret(written) or (self._secret(real) if real != written else None)
        if finding or not tree:
            return finding
        # The rules that name whole paths all lie in these.
        for holder in (self.place.home, self.place.fuse_home, "/etc", "/proc", "/run"):
            if inside(holder, real) or (real.startswith("/proc/") and real.count("/") == 2):
                return _secret(real, "secret-beneath", "has files with secrets beneath it")
        if inside(real, self.place.home) and not inside(real, self.place.workspace):
            for rule in self._secrets:
                if any(inside(self.absolute(secret), real) for secret in rule.paths):
                    return _secret(real, rule.name, rule.reason)
        if real not in self._searched:
            self._searched[real] = self._secret_in_tree(real)
        return self._searched[real]

    def listing(self, path: str) -> Finding | None:
        """Listing is harmless, except in a credential store outside the workspace."""
        real = self.resolve_for_reading(path)
        outside = not inside(real, self.place.workspace)
        return self._secret(real) if outside and not inside(real, "/proc") else None

    def write(self, path: str, tree: bool = False, follow_last: bool = True) -> Finding:
        real = self.resolve(path, follow_last)
        if self.is_private(real):
            return Finding(Level.WRITE, "private-tmp", "It writes to the sandbox's own /tmp.")
        name = quote(self.shown(real))
        if (
            self.trusts_sandbox
            and is_spare_git_file(real, self.place.workspace)
            and not self._secret(real)
        ):
            return Finding(Level.GRAY, "git-mirror", f"{name} is in the sandbox's copy of `.git`.")
        for candidate in (os.path.normpath(path), real):
            named = os.path.dirname(candidate) if self._is_new_for_tests(candidate) else candidate
            if finding := self._protected(candidate) or self._secret(named):
                return finding
        if not any(inside(real, root) for root in self.roots):
            return Finding(Level.ASK, "outside-write-roots", f"{name} is outside the write roots.")
        if tree and any(inside(own, real) for own in (*self.roots, self.place.fuse_home)):
            return Finding(Level.GUARDED, "whole-root", f"It changes all of {name}.")
        if tree and not os.path.islink(real) and (finding := self.carries_protected(real)):
            return finding
        if rule := self._covering(path_rules("risky", self.place.home), real):
            return Finding(Level.GRAY, rule.name, f"{name} {rule.reason}.")
        return Finding(Level.WRITE, "inside-write-roots", "It writes only inside the write roots.")

    def carries_protected(self, path: str) -> Finding | None:
        """Whether changing or copying a whole tree would touch a repository or a secret in it."""
        candidates = path_rules("protected", self.place.home)
        # A `.env` among installed packages is not the user's.
        if not self.trusts_sandbox or _NOT_ENTERED.isdisjoint(self.shown(path).split("/")):
            candidates += (self._hidden,)
        for entry in self.walk(self.resolve(path)):
            if entry is None:
                reason = f"{quote(self.shown(path))} is too large to look through."
                return Finding(Level.GRAY, "large-tree", reason)
            if any(rule.names_it(entry.name) for rule in candidates):
                return self._protected(entry.path) or self._secret(entry.path)
        return None

    def is_foreign(self, path: str) -> bool:
        return not inside(self.resolve(path), self.place.workspace)

    def wipes(self, path: str) -> Finding | None:
        real = self.resolve(path, follow_last=False)
        for precious, name in (
            ("/", "the whole file system"),
            (self.place.home, "your home directory"),
            (self.place.workspace, "the workspace"),
        ):
            if inside(precious, real):
                return Finding(Level.DENY, "wipe", f"It would wipe {name}.")
        return None

    def has_links(self, path: str) -> bool:
        real = self.resolve(path, follow_last=False)
        return os.path.islink(real) or any(e is None or e.is_symlink() for e in self.walk(real, ()))

    def planted(self, program: str, cwd: str | None) -> bool:
        """Whether PATH leads to a file that a command could have put there."""
        for directory in self.place.search_path.split(":"):
            if cwd is None and not directory.startswith("/"):
                return True
            path = os.path.join(cwd or "/", directory, program)
            if os.access(path, os.X_OK) and not os.path.isdir(path):
                places = (path, self.resolve(path, follow_last=False), self.resolve(path))
                return any(inside(place, root) for place in places for root in self._writable)
        return False

    @cached_property
    def search_directories(self) -> list[str]:
        return [self.resolve(self.absolute(entry)) for entry in self.place.search_path.split(":")]

    def walk(
        self, root: str, skip: Container[str] = _NOT_ENTERED
    ) -> Iterator[os.DirEntry[str] | None]:
        """The entries beneath a directory, shallowest first, then None if there are too many."""
        pending, seen = deque([root]), 0
        while pending:
            try:
                with os.scandir(pending.popleft()) as entries:
                    for entry in entries:
                        seen += 1
                        if seen > MAX_TREE_ENTRIES:
                            yield None
                            return
                        self.budget.spend()
                        yield entry
                        if entry.name not in skip and entry.is_dir(follow_symlinks=False):
                            pending.append(entry.path)
            except OSError:
                continue

    def _secret_in_tree(self, root: str) -> Finding | None:
        wanted = [rule for rule in self._secrets if not rule.only_when_named]
        for entry in self._walk_through_links(root):
            if entry is None:
                reason = f"{quote(self.shown(root))} is too large to check for secrets."
                return None if self._has_mounts else Finding(Level.GRAY, "large-tree", reason)
            path = self.resolve_for_reading(entry.path) if entry.is_symlink() else entry.path
            names = path.split("/") if entry.is_symlink() else [entry.name]
            rule = next((r for r in wanted if r.covers(path, names)), None)
            # The sandbox masks hidden files, so a search passes over them unread.
            masked = rule and self._has_mounts and self._hidden.covers(path, names)
            # `git grep` and `git diff` show a tracked file unasked, so a search tells no more.
            if rule and not masked and not (self.trusts_sandbox and self._is_tracked(path)):
                return _secret(self.shown(path), rule.name, rule.reason)
        return None

    def _walk_through_links(self, root: str) -> Iterator[os.DirEntry[str] | None]:
        """Also into the workspace's folders that a link leads to, as a search goes there."""
        tops = [root]
        for top in tops:
            for entry in self.walk(top):
                yield entry
                if entry and entry.is_symlink() and os.path.isdir(entry.path):
                    target = self.resolve(entry.path)
                    ways = (target[len(top) :].split("/") for top in tops if inside(target, top))
                    covered = any(map(_NOT_ENTERED.isdisjoint, ways))
                    if inside(target, self.place.workspace) and not covered:
                        tops.append(target)

    def _is_shared_settings(self, path: str) -> bool:
        """A project's own `.npmrc`, which everyone who clones it can read."""
        folder, name = os.path.split(path)
        return (
            self.trusts_sandbox
            and name == ".npmrc"
            and folder != self.place.home
            and inside(folder, self.place.workspace)
            and not self._secret(folder)
            and not self._covering((self._hidden,), path)
            and self._is_tracked(path)
        )

    def _is_new_for_tests(self, path: str) -> bool:
        """It has no secret to lose, and unlike `.env.local` only a run of the tests loads it."""
        return (
            self.trusts_sandbox
            and bool(_TEST_ENVIRONMENT.fullmatch(os.path.basename(path)))
            and inside(path, self.place.workspace)
            and not os.path.lexists(path)
        )

    def _is_tracked(self, real: str) -> bool:
        self.budget.spend(_STEPS_PER_INDEX_READ)
        return is_tracked(real, self.place.workspace)

    def _secret(self, path: str) -> Finding | None:
        if self._in_fuse_home(path) and not inside(path, f"{self.place.fuse_home}/skills"):
            return _secret(path, "fuse-home", "is in fuse's own directory, with its keys")
        rule = self._covering(self._secrets, path)
        return _secret(self.shown(path), rule.name, rule.reason) if rule else None

    def _protected(self, path: str) -> Finding | None:
        if rule := self._covering(path_rules("protected", self.place.home), path):
            return Finding(Level.GUARDED, rule.name, f"{quote(self.shown(path))} {rule.reason}.")
        if self._in_fuse_home(path):
            reason = f"{quote(path)} is in fuse's own directory."
            return Finding(Level.GUARDED, "fuse-home", reason, Concern.SECRET)
        return None

    def is_private(self, real: str) -> bool:
        """Whether it is in the sandbox's own /tmp, and `trust_sandbox` lets that count."""
        mounted = (*self._writable, self.place.home, self.place.fuse_home)
        return self.trusts_sandbox and self._has_mounts and in_private_tmp(real, mounted)

    def _in_fuse_home(self, path: str) -> bool:
        home = self.place.fuse_home
        return inside(path, home) and not any(
            root != home and inside(root, home) and inside(path, root)
            for root in (self.place.scratch, self.place.workspace)
        )

    def _covering(self, candidates: tuple[PathRule, ...], path: str) -> PathRule | None:
        workspace = self.place.workspace
        names = (path[len(workspace) :] if inside(path, workspace) else path).split("/")
        return next((rule for rule in candidates if rule.covers(path, names)), None)


def _secret(shown: str, rule: str, reason: str) -> Finding:
    return Finding(Level.GUARDED, rule, f"{quote(shown)} {reason}.", Concern.SECRET)
