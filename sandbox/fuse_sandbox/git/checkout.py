"""Syncs the refs and the index. `HEAD`, its branch and the index cross together or not at all.

A branch that moved without the index would make the next commit revert that move.
"""

import time
from contextlib import ExitStack

from fuse_sandbox.git import GitError, index, objects, refs, rules
from fuse_sandbox.git.folder import Folder, Lock, LockHeld, Watch
from fuse_sandbox.git.sides import Base, Side, Sides
from fuse_sandbox.git.transaction import Writer, locked_names

# Git holds the index's lock for a moment after it has moved the branch.
_PATIENCE_SECONDS = 0.3


def sync(sides: Sides, base: Base, index_base: Base, watch: Watch, writer: Writer | None) -> bool:
    """Returns True if both sides moved the checked-out branch, so that the user's move stands.

    `writer` is None for a new mirror, which only reads the real repository.
    """
    real, inner = refs.read(sides.real, watch), refs.read(sides.inner, watch)
    if "HEAD" not in real or ("HEAD" in base and "HEAD" not in inner):
        raise GitError("HEAD is damaged")
    if inner != base:
        objects.publish(sides)
    moves = refs.plan(sides, base, inner, real)
    heads = [side.get("HEAD", "") for side in (real, inner)]
    tied = {"HEAD", *(head.removeprefix("ref: ") for head in heads)}
    # `a` must go before `a/b` can come. Any other ref goes last, so no commit is ever unnamed.
    first = refs.in_the_way(moves)
    together = [m for m in moves if m.name in tied and m.result and m not in first]
    others = [move for move in moves if move not in first and move not in together]
    final_head = next((move.result for move in moves if move.name == "HEAD"), real["HEAD"])
    overruled = any(m.conflict and final_head in (m.result, f"ref: {m.name}") for m in moves)

    refs.apply(sides, base, first)
    refs.apply(sides, base, [m for m in others if m.result and m.name != refs.STASH])
    for side, now in ((sides.inner, inner), (sides.real, real)):
        if refs.checked_out(now) != refs.checked_out(base):
            _await_index(side.own, required=writer is not None)
    _move_together(sides, base, index_base, together, overruled, watch, writer)
    refs.apply(sides, base, [m for m in others if not m.result or m.name == refs.STASH])
    return overruled


def _await_index(folder: Folder, required: bool) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while folder.has("index.lock") and time.monotonic() < deadline:
        time.sleep(0.005)
    if required and folder.has("index.lock"):
        raise LockHeld("index.lock")


def _move_together(
    sides: Sides,
    base: Base,
    index_base: Base,
    moves: list[refs.Move],
    overruled: bool,
    watch: Watch,
    writer: Writer | None,
) -> None:
    # The index goes first and HEAD last. After a power cut, a change then shows as staged.
    moves = sorted(moves, key=lambda move: move.name == "HEAD")
    outgoing = [(m.name, m.theirs, m.result) for m in moves if m.result != m.theirs]
    incoming = [(m.name, m.ours, m.result) for m in moves if m.result != m.ours]
    for move in moves:
        refs.rescue(sides, move)
    change = index.Change(sides, index_base, watch, overruled)
    with ExitStack() as stack:
        real_locks = _lock(stack, sides.real, outgoing, change.outgoing)
        inner_locks = _lock(stack, sides.inner, incoming, change.incoming)
        change.fill(real_locks.get("index"), inner_locks.get("index"))
        if filled := [(name, lock) for name, lock in real_locks.items() if lock.stamp]:
            assert writer
            writer.commit(filled)
        for lock in inner_locks.values():
            if lock.stamp:
                lock.rename()
    base.update({move.name: move.result for move in moves})
    change.record()


def _lock(
    stack: ExitStack, side: Side, updates: list[tuple[str, str | None, str | None]], index: bool
) -> dict[str, Lock]:
    locks = {"index": stack.enter_context(side.own.lock("index"))} if updates or index else {}
    for name, old, new in updates:
        locks[name] = stack.enter_context(refs.locked(side, name, old))
        locks[name].fill(f"{new}\n".encode(errors="surrogateescape"))
    return locks


def tidy(sides: Sides, base: Base) -> None:
    """Clears the locks of a git that was killed in the sandbox. No process may live there."""
    inner = sides.inner.own
    for name in locked_names(inner):
        moved = name == "index" and (
            refs.checked_out(refs.read(sides.inner, Watch())) != refs.checked_out(base)
        )
        # `git commit -a` moves the branch first, with the finished index waiting in its lock.
        if moved and index.is_harmless(sides.scratch, inner.read("index.lock") or b""):
            inner.move("index.lock", "index")
        else:
            inner.remove(f"{name}.lock")


def park(sides: Sides, base: Base) -> str:
    """Gives a commit that cannot cross yet a branch of its own. Returns its name, if any."""
    commit = refs.checked_out(refs.read(sides.inner, Watch()))[1]
    if not rules.is_object_id(commit) or commit in refs.read(sides.real, Watch()).values():
        return ""
    objects.publish(sides)
    if commit == refs.checked_out(base)[1] or objects.absent(sides, [commit]):
        return ""
    return refs.keep_on_branch(sides, commit)
