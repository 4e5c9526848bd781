"""Tells which files git tracks and which branches it has, from the names in its own files."""

import os
from contextlib import suppress
from pathlib import Path

_MAX_BYTES = 64 << 20


def is_tracked(real: str, workspace: str) -> bool:
    """False if in doubt, as with an index of version 4, which shortens its names."""
    with suppress(OSError, ValueError):
        top, git = _repository(workspace)
        name = os.fsencode(Path(real).relative_to(top))
        # An entry ends with the name's length, the name and a zero byte.
        return len(name).to_bytes(2) + name + b"\0" in _read(git / "index")
    return False


def lacks_branch(name: str, directory: str) -> bool:
    """False if in doubt, as with refs in a reftable."""
    with suppress(OSError, ValueError):
        git = _repository(directory)[1]
        if os.path.lexists(git / "commondir"):
            git /= os.fsdecode(_read(git / "commondir").strip())
        heads, packed = git / "refs/heads", git / "packed-refs"
        if heads.is_dir() and not os.path.lexists(heads / name):
            line = os.fsencode(f" refs/heads/{name}\n")
            return not os.path.lexists(packed) or line not in _read(packed)
    return False


def _repository(directory: str) -> tuple[Path, Path]:
    """The top of the work tree, and its git directory."""
    for top in (Path(directory), *Path(directory).parents):
        if os.path.lexists(git := top / ".git"):
            if git.is_file():
                git = top / os.fsdecode(_read(git).removeprefix(b"gitdir:").strip())
            return top, git
    raise FileNotFoundError(directory)


def _read(file: Path) -> bytes:
    if not file.is_file() or file.stat().st_size >= _MAX_BYTES:
        raise ValueError(file)
    return file.read_bytes()
