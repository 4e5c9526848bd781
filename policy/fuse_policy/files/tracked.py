"""Tells whether git tracks a file, from the names in its index."""

import os
from contextlib import suppress
from pathlib import Path

_MAX_INDEX_BYTES = 64 << 20


def is_tracked(real: str, workspace: str) -> bool:
    """False if in doubt, as with an index of version 4, which shortens its names."""
    folders = (Path(workspace), *Path(workspace).parents)
    top = next((folder for folder in folders if os.path.lexists(folder / ".git")), None)
    with suppress(OSError, ValueError):
        if top is None:
            return False
        git = top / ".git"
        if git.is_file():
            with git.open("rb") as link:
                git = top / os.fsdecode(link.readline(4096).removeprefix(b"gitdir:").strip())
        index, name = git / "index", os.fsencode(Path(real).relative_to(top))
        if index.is_file() and index.stat().st_size < _MAX_INDEX_BYTES:
            # An entry ends with the name's length, the name and a zero byte.
            return len(name).to_bytes(2) + name + b"\0" in index.read_bytes()
    return False
