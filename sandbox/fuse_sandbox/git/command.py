"""The few git commands that fuse runs outside a sandbox. None is told to run another program."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from typing import BinaryIO

from fuse_sandbox.git import GitError
from fuse_sandbox.git.folder import Folder
from fuse_sandbox.spec import SYSTEM_PATH

NO_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_TIMEOUT_SECONDS = 30


def program(name: str) -> str:
    if path := shutil.which(name, path=SYSTEM_PATH):
        return path
    raise GitError(f"{name} is not installed in {SYSTEM_PATH}")


def git(
    *arguments: str,
    git_dir: Folder | None = None,
    environment: Mapping[str, str] = NO_CONFIG,
    stdin: bytes | BinaryIO = b"",
    succeeds: tuple[int, ...] = (0,),
    seconds: float = _TIMEOUT_SECONDS,
) -> bytes:
    # By descriptor, since a sandbox may swap a directory on the path.
    place = {"GIT_DIR": f"/proc/self/fd/{git_dir.fd}" if git_dir else os.devnull}
    try:
        done = subprocess.run(
            [program("git"), *arguments],
            input=stdin if isinstance(stdin, bytes) else None,
            stdin=None if isinstance(stdin, bytes) else stdin,
            capture_output=True,
            cwd="/",
            env={"PATH": SYSTEM_PATH, **environment, **place},
            pass_fds=[git_dir.fd] if git_dir else [],
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise GitError(f"git {arguments[0]} took over {seconds} s") from None
    if done.returncode not in succeeds:
        raise GitError(f"git {arguments[0]}: {done.stderr.decode(errors='replace')[:300].strip()}")
    return done.stdout
