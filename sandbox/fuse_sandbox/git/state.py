"""Syncs whole files: the state of a merge or rebase, and the reflogs."""

import os
from collections.abc import Iterable

from fuse_sandbox.git import rules
from fuse_sandbox.git.folder import Folder, Stamp, Watch
from fuse_sandbox.git.sides import Base, Side, Sides

_OPERATIONS = ("rebase-merge", "rebase-apply", "sequencer")


def sync_state(sides: Sides, base: Base, watch: Watch, overruled: bool = False) -> None:
    """`overruled`: the sandbox's checkout does not stand, so nor does its merge or rebase."""
    names = {name for side in (sides.real, sides.inner) for name in _state_names(side, watch)}
    for name in names:
        for side in (sides.real, sides.inner):
            watch.add(side.of(name), name)
    _sync(sides, base, names, overruled)


def sync_reflogs(sides: Sides, base: Base, watch: Watch) -> None:
    names = {"logs/HEAD", "logs/refs/stash"}
    for side in (sides.real, sides.inner):
        for name in ("logs/HEAD", "logs/refs/stash"):
            watch.add(side.of(name), name)
        # A branch's log grows in place, which only the move of the branch gives away.
        side.walk("refs/heads", watch)
        names.update(filter(rules.is_reflog, side.walk("logs/refs/heads", watch)))
    _sync(sides, base, names)


def _state_names(side: Side, watch: Watch) -> Iterable[str]:
    for folder in {side.own, side.common}:
        watch.add(folder, ".")
    for name in (*side.own.entries("."), *side.walk("info", watch)):
        if rules.is_private_file(name) or rules.harmless_state(name, b"") is not None:
            yield name
    for operation in _OPERATIONS:
        yield from (name for name in side.own.walk(operation, watch) if name[-5:] != ".lock")


def _sync(sides: Sides, base: Base, names: set[str], overruled: bool = False) -> None:
    # Known names first: the log of `a/b` must go before that of `a` can come.
    for name in [*base, *names - base.keys()]:
        real, inner = sides.real.of(name), sides.inner.of(name)
        stamps = [real.stamp(name, file_only=True), inner.stamp(name, file_only=True)]
        agreed = base.get(name, [[], []])
        if stamps == agreed:
            continue
        theirs, ours = real.read(name), inner.read(name)
        if stamps[0] == agreed[0] and rules.is_private_file(name):
            sides.notes.append(
                f".git/{name} changes what history shows, so the sandbox's change to it holds "
                "inside the sandbox only."
            )
        elif stamps[0] == agreed[0] and not overruled:
            allowed = None if ours is None else rules.harmless_state(name, ours, theirs or b"")
            if allowed != ours:
                sides.notes.append(
                    f".git/{name} could make git run a program, so it does not leave the "
                    "sandbox as it is. Finish this operation inside the sandbox."
                )
            stamps[0] = _put(real, name, allowed)
        else:
            if stamps[1] != agreed[1] and theirs and ours and rules.is_reflog(name):
                known = set(_shown(theirs).splitlines(keepends=True))
                theirs += b"".join(x for x in ours.splitlines(keepends=True) if x not in known)
                stamps[0] = _put(real, name, theirs)
            has_urls = theirs and (name == "FETCH_HEAD" or rules.is_reflog(name))
            stamps[1] = _put(inner, name, _shown(theirs) if theirs and has_urls else theirs)
        base[name] = stamps
        if stamps == [[], []]:
            del base[name]


def _shown(content: bytes) -> bytes:
    return os.fsencode(rules.without_credentials(os.fsdecode(content)))


def _put(folder: Folder, name: str, content: bytes | None) -> Stamp:
    if content is not None:
        return folder.write(name, content)
    folder.remove(name)
    # An empty `rebase-merge` still means a rebase to git.
    folder.prune(name, keep=0 if name.startswith(_OPERATIONS) else 3)
    return []
