"""Syncs the index. Git trusts the paths in it, so one from the sandbox is checked first."""

import os
import re

from fuse_sandbox.git import Changing, GitError, objects
from fuse_sandbox.git.command import git
from fuse_sandbox.git.folder import Folder, Lock, Watch
from fuse_sandbox.git.sides import Base, Sides

# Checking out such a path would write a hook, or a file outside the work tree.
_ESCAPES = re.compile(rb"(?i)[\t/](\.git|\.\.)[/\0]|\t/")
_GITLINK = re.compile(rb"(?:^|\0)160000 \w+ \d\t([^\0]+)")
_GITLINK_MODE = b"\0\0\xe0\0"


class Change:
    """What each side's index is to become. The caller takes the locks, then fills and records."""

    def __init__(self, sides: Sides, base: Base, watch: Watch, overruled: bool) -> None:
        """`overruled`: the sandbox's commit does not stand, so nor does its index."""
        self._sides, self._base = sides, base
        real, inner, scratch = sides.real.own, sides.inner.own, sides.scratch
        self._stamps = [watch.add(real, "index"), watch.add(inner, "index")]
        self._agreed = base.get("stamps", [[], []])
        self._ours: bytes | None = None
        self._content: bytes | None = None
        self.outgoing = self.incoming = False
        if self._stamps == self._agreed:
            return
        for name in real.entries("."):
            if name.startswith("sharedindex.") and not scratch.stamp(name):
                for folder in (inner, scratch):
                    folder.write(name, real.read(name) or b"")
        if self._stamps[1] != self._agreed[1] and not overruled:
            self._ours = self._checked(inner.read("index"))
        if self._ours is not None:
            objects.publish(sides)
        self.outgoing = self._ours is not None
        self.incoming = not self.outgoing or self._stamps[0] != self._agreed[0]

    def _checked(self, ours: bytes | None) -> bytes | None:
        sides = self._sides
        if ours is not None and not is_harmless(sides.scratch, ours):
            sides.notes.append(
                "The sandbox's index was damaged or named a path in .git, and has been reset."
            )
            return None
        if ours is not None and sides.real.own.has("index.lock"):
            # `git status` rewrites the index too. That is no reason to wait for the user's git.
            agreed = sides.scratch.read("agreed")
            return (
                None if _listing(sides.scratch, ours) == _listing(sides.scratch, agreed) else ours
            )
        return ours

    def fill(self, real_lock: Lock | None, inner_lock: Lock | None) -> None:
        sides, stamps, ours = self._sides, self._stamps, self._ours
        for folder, lock, stamp in zip(
            (sides.real.own, sides.inner.own), (real_lock, inner_lock), stamps, strict=True
        ):
            if lock and folder.stamp("index") != stamp:
                raise Changing("the index")
        content = sides.real.own.read("index") if self.incoming else ours
        # Git compares the index's time with the files' to spot a change within one tick.
        mtime_ns = min((stamp[2] for stamp in stamps[: 1 + self.outgoing] if stamp), default=None)
        if ours is not None and real_lock:
            content = _merge(sides.scratch, ours, content) if self.incoming else ours
            real_lock.fill(content, mtime_ns if self.incoming else stamps[1][2])
            stamps[0] = real_lock.stamp
        if self.incoming and inner_lock:
            if content is None:
                sides.inner.own.remove("index")
            else:
                inner_lock.fill(content, mtime_ns)
            stamps[1] = inner_lock.stamp
        self._content = content

    def record(self) -> None:
        if not (self.outgoing or self.incoming):
            return
        scratch, content = self._sides.scratch, self._content
        scratch.write("agreed", content or b"")
        listing = _listing(scratch, content) if content and _GITLINK_MODE in content else b""
        gitlinks = [os.fsdecode(path) for path in _GITLINK.findall(listing)]
        self._base.update(stamps=self._stamps, gitlinks=gitlinks)


def is_harmless(scratch: Folder, content: bytes) -> bool:
    try:
        return bool(content) and not _ESCAPES.search(_listing(scratch, content))
    except GitError:
        return False


def _merge(scratch: Folder, ours: bytes, theirs: bytes | None) -> bytes:
    """Applies what the user staged meanwhile. Mostly nothing: editors run `git status` all day."""
    before, after = (
        set(_listing(scratch, content).split(b"\0")) - {b""}
        for content in (scratch.read("agreed"), theirs)
    )
    changed = {entry.partition(b"\t")[2]: entry for entry in before ^ after}
    if not changed:
        return ours
    orders = [b"0 %s\t%s" % (entry.split()[1], path) for path, entry in changed.items()]
    orders += sorted(entry for entry in after if entry.partition(b"\t")[2] in changed)
    scratch.write("index", ours)
    git("update-index", "-z", "--index-info", git_dir=scratch, stdin=b"\0".join([*orders, b""]))
    return scratch.read("index") or ours


def _listing(scratch: Folder, content: bytes | None) -> bytes:
    if not content:
        return b""
    scratch.write("index", content)
    return git("ls-files", "-z", "--stage", git_dir=scratch)
