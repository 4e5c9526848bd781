"""Matches a rule file's `paths`. A repository writes them, so no glob can take long."""

from fnmatch import fnmatchcase

from fuse_policy.regex_globs import globs_for_braces

_MAX_GLOB = 300


def glob_matches(glob: str, path: str) -> bool:
    """As in .gitignore: a name counts at any depth, and a folder covers what is in it.

    A glob that cannot be read matches, so that its rule is not lost.
    """
    try:
        spellings = [glob, *globs_for_braces(glob)] if len(glob) <= _MAX_GLOB else ["**"]
    except ValueError:
        return True
    return any(_matches(spelling, path.split("/")) for spelling in spellings)


def _matches(glob: str, names: list[str]) -> bool:
    parts = glob.removeprefix("./").strip("/").split("/")
    if "/" not in glob.rstrip("/"):
        parts.insert(0, "**")
    # How many names the parts so far can stand for.
    taken = {0}
    for part in parts:
        if part == "**":
            taken = set(range(min(taken), len(names) + 1))
        else:
            # A web project's `[id]` is a folder's real name.
            fits = (n for n, name in enumerate(names) if part == name or fnmatchcase(name, part))
            taken = {n + 1 for n in fits if n in taken}
        if not taken:
            return False
    return True
