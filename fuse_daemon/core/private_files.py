"""Files and folders under fuse's home that only their owner can read. Each function may block."""

import hashlib
import json
import os
import re
from collections.abc import Callable
from pathlib import Path


def file_name(*names: str) -> str:
    """Returns a readable file name, which a digest makes unique to these names."""
    digest = hashlib.sha256(json.dumps(names).encode()).hexdigest()[:16]
    return f"{re.sub('[^A-Za-z0-9_-]', '_', '-'.join(names))[:48]}-{digest}"


def make_private(folder: Path) -> None:
    """Creates a folder and its missing parents, each with mode 0700."""
    if not folder.is_dir():
        make_private(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


def create_whole(path: Path, content: bytes) -> None:
    """Creates a file atomically. Raises FileExistsError, and never replaces one."""
    _write(path, content, os.link)


def replace_whole(path: Path, content: bytes) -> None:
    """Writes a file atomically."""
    _write(path, content, os.replace)


def _write(path: Path, content: bytes, publish: Callable[[str, Path], None]) -> None:
    import tempfile

    make_private(path.parent)
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        publish(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
