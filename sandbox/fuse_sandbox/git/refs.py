"""Compares and moves refs by value, under git's locks. Packing them changes nothing."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from msgspec import Struct
from msgspec.structs import replace

from fuse_sandbox.git import Changing, GitError, objects, rules
from fuse_sandbox.git.command import git
from fuse_sandbox.git.folder import Lock, Watch
from fuse_sandbox.git.sides import Base, Side, Sides

STASH = "refs/stash"


class Move(Struct, frozen=True):
    """A ref that changed on either side. None is a ref that does not exist."""

    name: str
    agreed: str | None
    ours: str | None
    theirs: str | None
    # Why the sandbox's change may not leave.
    refusal: str = ""

    @property
    def result(self) -> str | None:
        return self.ours if self.theirs == self.agreed and not self.refusal else self.theirs

    @property
    def conflict(self) -> bool:
        """The sandbox changed it, and that change does not stand."""
        return self.ours not in (self.agreed, self.result)


def seed(sides: Sides, base: Base) -> None:
    """Fills an empty mirror with one file, however many refs there are."""
    refs = read(sides.real, Watch())
    base.update({n: v for n, v in refs.items() if n != "HEAD" and not v.startswith("ref: ")})
    lines = "".join(f"{value} {name}\n" for name, value in base.items())
    sides.inner.common.write("packed-refs", os.fsencode(lines))


def plan(sides: Sides, base: Base, inner: dict[str, str], real: dict[str, str]) -> list[Move]:
    """Call it once the mirror's objects are published."""
    names = {name for name, _ in (real.items() ^ base.items()) | (inner.items() ^ base.items())}
    moves = [Move(name, base.get(name), inner.get(name), real.get(name)) for name in sorted(names)]
    changed = {
        move.name: move.ours for move in moves if move.ours not in (move.agreed, move.theirs)
    }
    absent = objects.absent(sides, {v for v in changed.values() if v and rules.is_object_id(v)})
    refusals = {
        name: "it names an object that does not exist"
        if value in absent
        else rules.ref_refusal(name, value)
        for name, value in changed.items()
    }
    return [replace(move, refusal=refusals.get(move.name, "")) for move in moves]


def in_the_way(moves: list[Move]) -> list[Move]:
    """Deletions that free a name for a new ref, as a file and a folder cannot share one."""
    new = {move.name for move in moves if move.result}
    folders = {folder for name in new for folder in _folders(name)}
    gone = (move for move in moves if not move.result)
    return [m for m in gone if m.name in folders or not new.isdisjoint(_folders(m.name))]


def _folders(name: str) -> list[str]:
    return [name[:end] for end, letter in enumerate(name) if letter == "/"]


def apply(sides: Sides, base: Base, moves: Iterable[Move]) -> None:
    """One by one. A ref that fails does not hold up the others."""
    failure = None
    for move in moves:
        try:
            rescue(sides, move)
            for side, old in ((sides.real, move.theirs), (sides.inner, move.ours)):
                if old != move.result:
                    _update(side, move.name, old, move.result)
        except (OSError, GitError) as error:
            failure = error
            continue
        if move.name.startswith("refs/notes/") and move.result != move.theirs:
            sides.notes.append(f"A command changed {move.name}, which `git log` may show.")
        if move.result is None:
            base.pop(move.name, None)
        else:
            base[move.name] = move.result
    if failure:
        raise failure


def rescue(sides: Sides, move: Move) -> None:
    """Says that a change of the sandbox's does not stand, and gives its commit a branch."""
    if move.refusal:
        sides.notes.append(f"The sandbox's change to {move.name} was taken back: {move.refusal}.")
    elif move.conflict and not move.name.startswith("refs/remotes/"):
        note = f"{move.name} was changed outside the sandbox at the same time; that change stands."
        if move.ours and rules.is_object_id(move.ours):
            if _contains(sides, move.theirs, move.ours):
                return
            if move.name.startswith("refs/tags/"):
                note += f" In the sandbox it was {move.ours}."
            else:
                branch = keep_on_branch(sides, move.ours)
                note += f" The task's commit is on the branch {branch}."
        sides.notes.append(note)


def keep_on_branch(sides: Sides, commit: str) -> str:
    branch = f"fuse-conflict-{commit[:10]}"
    for side in (sides.real, sides.inner):
        side.common.write(f"refs/heads/{branch}", f"{commit}\n".encode())
    return branch


def _contains(sides: Sides, history: str | None, commit: str) -> bool:
    if not history or not rules.is_object_id(history):
        return False
    found = git("merge-base", history, commit, git_dir=sides.scratch, succeeds=(0, 1, 128))
    return found.decode().strip() == commit


def checked_out(refs: Mapping[str, str]) -> tuple[str, str]:
    """What HEAD holds, and its commit, if it has one."""
    head = refs.get("HEAD", "")
    return head, refs.get(head[5:], "") if head.startswith("ref: ") else head


@contextmanager
def locked(side: Side, name: str, expected: str | None) -> Iterator[Lock]:
    folder = side.of(name)
    with folder.lock(name) as lock:
        loose = folder.text(name)
        if (loose if rules.is_ref_value(loose) else _packed(side).get(name)) != expected:
            raise Changing(name)
        yield lock


def read(side: Side, watch: Watch) -> dict[str, str]:
    # Loose refs first: `git pack-refs` writes the pack before it deletes them.
    watch.add(side.own, "HEAD")
    names = ["HEAD", *filter(rules.is_ref_name, side.walk("refs", watch))]
    loose = {name: side.of(name).text(name) for name in names}
    watch.add(side.common, "packed-refs")
    return _packed(side) | {n: value for n, value in loose.items() if rules.is_ref_value(value)}


def _packed(side: Side) -> dict[str, str]:
    lines = (line.partition(" ") for line in side.common.text("packed-refs").split("\n"))
    return {n: value for value, _, n in lines if rules.is_ref_name(n) and rules.is_ref_value(value)}


def _update(side: Side, name: str, old: str | None, new: str | None) -> None:
    folder = side.of(name)
    with locked(side, name, old) as lock:
        if new is not None:
            lock.commit(os.fsencode(f"{new}\n"))
            return
        with side.common.lock("packed-refs") as pack:
            before = side.common.read("packed-refs") or b""
            if (after := without(before, lambda ref: ref == name)) != before:
                pack.commit(after)
            folder.remove(name)
    folder.prune(name, keep=2)


def without(packed: bytes, unwanted: Callable[[str], bool]) -> bytes:
    kept, dropping = [], False
    for line in packed.splitlines(keepends=True):
        # A line that starts with ^ belongs to the tag above it.
        if not line.startswith(b"^"):
            dropping = unwanted(os.fsdecode(line.rstrip().partition(b" ")[2]))
        if not dropping:
            kept.append(line)
    return b"".join(kept)
