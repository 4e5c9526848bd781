"""Paths whose changes stay inside the sandbox. They count only with `trust_sandbox`."""

import re
from collections.abc import Iterable

from fuse_policy.sensitive import inside

# What git keeps in `.git`, its upper-case state files, and globs that could match either.
_GIT_DATA = re.compile(
    r"(?i:config|hooks|head|index|sharedindex|info|objects|refs|reftable|packed-refs|logs|modules"
    r"|worktrees|commondir|gitdir|shallow|rebase|sequencer|remotes|branches|lfs|fuse)|[A-Z._]|[^/]*[*?[]"
)


def in_private_tmp(real: str, mounted: Iterable[str]) -> bool:
    """A folder of /tmp that holds one of the host's mounted folders does not count."""
    top = "/".join(real.split("/")[:3])
    return inside(real, "/tmp") and not any(
        inside(each, top) or inside(top, each) for each in mounted
    )


def is_spare_git_file(real: str, workspace: str) -> bool:
    """The index's lock, the excludes, or a name that git does not use."""
    name = real.removeprefix(f"{workspace}/.git/")
    return name != real and (name in ("index.lock", "info/exclude") or not _GIT_DATA.match(name))
