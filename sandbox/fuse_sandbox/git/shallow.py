"""Syncs the list of commits at which a shallow clone's history ends.

The sandbox can list only a commit whose parent is really absent. Any other entry would hide
history from the user, and their next `git gc` would delete it.
"""

from fuse_sandbox.git import objects, rules
from fuse_sandbox.git.command import git
from fuse_sandbox.git.folder import Watch
from fuse_sandbox.git.sides import Base, Sides

_NAME = "shallow"


def sync(sides: Sides, base: Base, watch: Watch) -> None:
    folders = (sides.real.common, sides.inner.common)
    for folder in folders:
        watch.add(folder, _NAME)
    theirs, ours = (set(filter(rules.is_object_id, f.text(_NAME).split())) for f in folders)
    changed = ours ^ set(base.get("commits", theirs if ours else []))
    result = theirs
    if changed:
        objects.publish(sides)
        result = (theirs - changed) | _cut_off(sides, changed)
        if (ours & changed) - result:
            sides.notes.append(
                "A command marked commits as shallow, which would hide history that the "
                "repository has. That was not saved."
            )
    for folder, held in zip(folders, (theirs, ours), strict=True):
        if held != result and result:
            folder.write(_NAME, "".join(f"{commit}\n" for commit in sorted(result)).encode())
        elif held != result:
            folder.remove(_NAME)
    base["commits"] = sorted(result)


def _cut_off(sides: Sides, commits: set[str]) -> set[str]:
    """Those that lack a parent."""
    parents = {}
    for commit in commits - objects.absent(sides, commits):
        content = git("cat-file", "commit", commit, git_dir=sides.scratch, succeeds=(0, 128))
        header = content.partition(b"\n\n")[0].decode(errors="replace").split("\n")
        named = (line.removeprefix("parent ") for line in header)
        parents[commit] = set(filter(rules.is_object_id, named))
    absent = objects.absent(sides, set().union(*parents.values()))
    return {commit for commit in parents if parents[commit] & absent}
