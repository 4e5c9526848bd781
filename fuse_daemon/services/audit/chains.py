"""Each chain's key and signed head, in files outside the database.

A writer locks one chain for as long as it runs. The next writer continues it, so there are only as
many chains as there were writers at one time.
"""

import fcntl
import os
import secrets
import threading
import time
from pathlib import Path

from msgspec import Struct

from fuse_daemon.core.private_files import create_whole
from fuse_daemon.services.audit.records import Signer, is_authentic, parse
from fuse_daemon.services.store.base import StoreError
from fuse_daemon.services.store.database import encode
from fuse_daemon.services.store.failures import explained

# A head is overwritten in place: one disk sector is written whole, and needs no free space.
_HEAD_BYTES = 512


class Head(Struct, frozen=True):
    chain: str
    seq: int = 0
    hash: str = ""


class SignedHead(Struct, frozen=True):
    seq: int
    line: bytes


class Chain:
    def __init__(self, folder: Path) -> None:
        with explained(folder):
            key_file, self._descriptor = _claim(folder)
            self._path = key_file.with_suffix(".head")
            try:
                self.signer = _signer(key_file)
                self.head = _read_head(self._path)
            except BaseException:
                self.close()
                raise
        self._saved, self._saving = self.head.seq, threading.Lock()

    @property
    def lags(self) -> bool:
        return self._saved < self.head.seq

    def sign(self, head: Head) -> SignedHead:
        return SignedHead(head.seq, _signed(self.signer, head))

    def save(self, head: SignedHead) -> None:
        """Only for a record that is on disk: a head may lag after a crash, but never lead."""
        with self._saving, explained(self._path):
            if head.seq > self._saved:
                os.pwrite(self._descriptor, head.line, 0)
                self._saved = head.seq

    def close(self) -> None:
        os.close(self._descriptor)


def read_heads(folder: Path) -> list[Head]:
    with explained(folder):
        return [_read_head(path) for path in sorted(folder.glob("*.head"))]


def any_signer(folder: Path) -> Signer:
    with explained(folder):
        return _signer(next(iter(sorted(folder.glob("*.key"))), None) or _create(folder))


def _claim(folder: Path) -> tuple[Path, int]:
    while True:
        for key_file in sorted(folder.glob("*.key")):
            if not key_file.with_suffix(".head").exists():
                raise _damaged(key_file.with_suffix(".head"))
            descriptor = os.open(key_file.with_suffix(".head"), os.O_RDWR)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return key_file, descriptor
            except BlockingIOError:
                os.close(descriptor)
        _create(folder)


def _create(folder: Path) -> Path:
    seed = secrets.token_bytes(32)
    signer = Signer(seed)
    key_file = folder / f"{signer.chain[:16]}.key"
    create_whole(key_file.with_suffix(".head"), _signed(signer, Head(signer.chain)))
    create_whole(key_file, seed.hex().encode())
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
    return key_file


def _signed(signer: Signer, head: Head) -> bytes:
    line = encode(signer.sign({"type": "head", "seq": head.seq, "hash": head.hash}))
    return line.ljust(_HEAD_BYTES - 1).encode() + b"\n"


def _signer(key_file: Path) -> Signer:
    try:
        signer = Signer(bytes.fromhex(key_file.read_text()))
    except ValueError:
        raise _damaged(key_file) from None
    if not signer.chain.startswith(key_file.stem):
        raise _damaged(key_file)
    return signer


def _read_head(path: Path) -> Head:
    # A read that overlaps the writer's update can be torn.
    for _ in range(5):
        record, _line = parse(path.read_bytes()) or ({}, "")
        if record.get("type") == "head" and is_authentic(record):
            return Head(record["chain"], record["seq"], record["hash"])
        time.sleep(0.01)
    raise _damaged(path)


def _damaged(path: Path) -> StoreError:
    return StoreError(
        f"the audit file {path} is damaged or missing. Restore it from a backup, or move "
        f"{path.stem}.key and {path.stem}.head away; their records can then not be verified."
    )
