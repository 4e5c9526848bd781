"""Finishes the work of a guard whose daemon died: its last commits, and any new `.git`."""

import fcntl
import json
import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from fuse_sandbox.git import GitError
from fuse_sandbox.git.disarm import disarm
from fuse_sandbox.git.layout import locate
from fuse_sandbox.git.mirror import Mirror

VERSION = 1
RECORD = "guard.json"
_KEEP_SECONDS = 30 * 86400


def claim(state_dir: Path) -> tuple[Path, int]:
    """A new folder, and the descriptor whose lock says that its guard lives."""
    state_dir.mkdir(0o700, parents=True, exist_ok=True)
    home = Path(tempfile.mkdtemp(dir=state_dir)).resolve()
    fd = os.open(home, os.O_RDONLY)
    fcntl.flock(fd, fcntl.LOCK_EX)
    return home, fd


def recover(
    state_dir: Path, workspace: Path, nested: list[Path], environment: Mapping[str, str]
) -> list[str]:
    notes: list[str] = []
    for path in state_dir.resolve().glob(f"*/{RECORD}"):
        with suppress(BlockingIOError, FileNotFoundError):
            fd = os.open(path.parent, os.O_RDONLY)
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                record = _read(path)
                if (record.get("version"), record.get("workspace")) == (VERSION, str(workspace)):
                    notes += _finish(path.parent, record, nested, environment)
                elif time.time() - path.stat().st_mtime > _KEEP_SECONDS:
                    remove(path.parent)
            finally:
                os.close(fd)
    return notes


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except ValueError:  # A power cut may have left it empty.
        return {}


def _finish(
    home: Path, record: dict[str, Any], nested: list[Path], environment: Mapping[str, str]
) -> list[str]:
    workspace = Path(record["workspace"])
    notes, found, saved = [], [workspace / ".git", *nested], True
    for name, dot_git in record["mirrors"].items():
        with (
            suppress(OSError, GitError),
            closing(Mirror(locate(Path(dot_git)), home / name, environment)) as mirror,
        ):
            notes += mirror.recover()
            found += mirror.gitlinks
            saved &= mirror.saved
    exposed = (path for path in found if path in nested or path.is_relative_to(workspace))
    notes += disarm(exposed, record["known"], home)
    if saved:
        remove(home)
    return notes


def remove(home: Path) -> None:
    """Also what a command made unreadable."""
    (home / RECORD).unlink(missing_ok=True)
    for parent, folders, _ in os.walk(home):
        for path in (os.path.join(parent, name) for name in folders):
            if not os.path.islink(path):
                os.chmod(path, 0o700)
    shutil.rmtree(home)
