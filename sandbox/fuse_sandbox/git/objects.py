"""Copies the mirror's new objects to the real repository. Each must match its id.

A forged object would change what the user's git shows for a commit that they already have.
"""

import hashlib
import os
import re
import secrets
import zlib
from collections.abc import Collection
from typing import BinaryIO

from fuse_sandbox.git import GitError
from fuse_sandbox.git.command import git
from fuse_sandbox.git.folder import Folder
from fuse_sandbox.git.sides import Sides

_LOOSE = re.compile(
    r"objects/[0-9a-f]{2}/[0-9a-f]{38,62}|lfs/objects/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{64}"
)
_PACK_INDEX = re.compile(r"(objects/pack/pack-[0-9a-f]{40,64})\.idx")
_PACK_FILES = ("idx", "pack", "rev", "promisor")
_CHUNK = 1 << 16
_PACK_SECONDS = 600


def publish(sides: Sides) -> None:
    """Call it after reading what refers to new objects, and before writing that out."""
    inner, real = sides.inner.common, sides.real.common
    for name in inner.walk("objects") + inner.walk("lfs/objects"):
        if _LOOSE.fullmatch(name):
            sound, files = bool(real.stamp(name)) or _copy_loose(inner, real, name), [name]
        elif pack := _PACK_INDEX.fullmatch(name):
            sound = bool(real.stamp(name)) or _copy_pack(inner, real, pack[1])
            files = [f"{pack[1]}.{suffix}" for suffix in _PACK_FILES]
        else:
            continue
        if sound:
            sides.published.update(dict.fromkeys(files))
        else:
            sides.notes.append(f"The sandbox's .git/{name} was damaged or forged, and is dropped.")
            for file in files:
                inner.remove(file)


def forget_published(sides: Sides) -> None:
    """Once the real refs name them. Until then, the user's `git gc` may delete the copies."""
    for name in sides.published:
        sides.inner.common.remove(name)


def absent(sides: Sides, ids: Collection[str]) -> set[str]:
    """Those that the real repository does not have."""
    if not ids:
        return set()
    asked = "".join(f"{object_id}\n" for object_id in ids).encode()
    lines = git("cat-file", "--batch-check", git_dir=sides.scratch, stdin=asked).decode()
    return {line.split()[0] for line in lines.splitlines() if line.endswith(" missing")}


def _copy_loose(inner: Folder, real: Folder, name: str) -> bool:
    if (source := inner.open(name)) is None:
        return True
    # Git's own name for an unfinished object, so that it passes over one that a crash left.
    draft = f"{name.rpartition('/')[0]}/tmp_obj_{secrets.token_hex(4)}"
    with source, real.lock(draft, suffix="") as copy:
        if sound := _copy_checked(source, copy.file, name):
            os.fchmod(copy.file.fileno(), 0o444)
            copy.commit()
            real.move(draft, name)
        return sound


def _copy_checked(source: BinaryIO, target: BinaryIO, name: str) -> bool:
    compressed = name.startswith("objects/")
    wanted = "".join(name.split("/")[-2 if compressed else -1 :])
    digest = hashlib.new("sha1" if len(wanted) == 40 else "sha256")
    inflater = zlib.decompressobj()
    try:
        while not inflater.unused_data and (chunk := source.read(_CHUNK)):
            digest.update(inflater.decompress(chunk) if compressed else chunk)
            target.write(chunk)
    except zlib.error:
        return False
    whole = not compressed or (inflater.eof and not inflater.unused_data)
    return whole and digest.hexdigest() == wanted


def _copy_pack(inner: Folder, real: Folder, stem: str) -> bool:
    """Git computes the ids anew, so the sandbox's index of the pack is never used."""
    if (source := inner.open(f"{stem}.pack")) is None:
        return True
    options = ["--promisor"] if inner.has(f"{stem}.promisor") else []
    with source:
        try:
            git(
                "index-pack", "--stdin", *options, git_dir=real, stdin=source, seconds=_PACK_SECONDS
            )
        except GitError as error:
            if re.search(r"pack (is corrupted|has bad object|signature)|early EOF", str(error)):
                return False
            raise
    return True
