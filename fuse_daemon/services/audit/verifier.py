"""Checks audit records against their signatures and the signed heads. No I/O, constant memory."""

from collections import defaultdict
from typing import NoReturn

from msgspec import Struct

from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.events import Json
from fuse_daemon.services.audit.chains import Head
from fuse_daemon.services.audit.records import digest, is_authentic, parse, to_row
from fuse_daemon.services.store.database import Row

# Signatures are slow, so they are checked once per chain for this much of the log.
_UNSETTLED_BYTES = 256 * 1024
_EDITED = "was edited"
_REPLACED = "was removed, and another has its number"
_KEEP = "Keep the log as evidence, and compare it with a backup or an earlier export."


class Damage(FuseError):
    def __init__(self, seq: int, what: str, advice: str = _KEEP) -> None:
        super().__init__(f"the audit log is damaged: record {seq} {what}. {advice}")
        self.seq = seq


class Claim(Struct, frozen=True):
    """What the log must hold."""

    heads: tuple[Head, ...]
    last: int
    # Records up to here may be gone, if a record that a trusted key signed says so too.
    pruned: int
    # Whether other machines, whose keys are not among the heads, may have written.
    shared: bool
    # Other machines' keys that may prune, as the keys of the heads may.
    trusted: tuple[str, ...] = ()


class Report(Struct, frozen=True):
    records: int
    last: int
    pruned: int
    keys: frozenset[str]
    foreign_keys: frozenset[str]


class Verifier:
    def __init__(self, claim: Claim) -> None:
        self._claim = claim
        self._known = {head.chain for head in claim.heads}
        self._heads: dict[int, set[str]] = defaultdict(set)
        for head in claim.heads:
            self._heads[head.seq].add(head.hash)
        self._tips: dict[str, str] = {}
        self._unsettled: list[Json] = []
        self._unsettled_bytes = 0
        self._first = self._last = self._pruned = 0
        # The prune by an untrusted key that reaches furthest: its last record, and the key.
        self._foreign_prune = (0, "")

    def feed(self, stored: str, row: Row | None = None) -> None:
        """`row` is the record's row in the store, whose columns searches rely on."""
        expected = (
            self._last + 1 if self._first else min(self._claim.pruned + 1, row[0] if row else 2**63)
        )
        record, line = parse(stored) or self._fail(expected, _EDITED)
        seq, chain, hashed = record["seq"], record["chain"], digest(line)
        # A prune that was interrupted leaves some of its records.
        if seq != expected and (self._first or not 0 < seq < expected):
            self._reject(record, expected, f"is missing or out of order; {seq} is in its place")
        if row and not _matches(record, line, row):
            self._fail(seq, _EDITED)
        if chain not in self._known and not self._claim.shared:
            self._reject(record, seq, "is signed by a key that is not in the `audit` folder")
        if not self._is_linked(record):
            if not is_authentic(record):
                self._fail(seq, _EDITED)
            self._fail(record.get("prev_seq") or seq, _REPLACED)
        if seq in self._heads and self._heads[seq] != {hashed}:
            self._reject(record, seq, _REPLACED)
        if isinstance(record.get("pruned"), int):
            if chain in self._known or chain in self._claim.trusted:
                self._pruned = max(self._pruned, record["pruned"])
            else:
                self._foreign_prune = max(self._foreign_prune, (record["pruned"], chain))
        self._first, self._last, self._tips[chain] = self._first or seq, seq, hashed
        self._unsettled.append(record)
        self._unsettled_bytes += len(line)
        if self._unsettled_bytes > _UNSETTLED_BYTES:
            self._settle()

    def finish(self) -> Report:
        self._settle()
        if self._last < self._claim.last:
            missing = (self._last or self._claim.pruned) + 1
            self._fail(
                missing, f"is missing: the log is cut off, and should reach {self._claim.last}"
            )
        if self._first > self._pruned + 1:
            through, key = self._foreign_prune
            if through > self._pruned:
                raise Damage(
                    self._pruned + 1,
                    f"is missing: records up to {through} were pruned with key {key}, which is "
                    "not trusted",
                    "If that is the key of a machine that may prune this log, run "
                    f"`fuse audit trust {key}`. If not: {_KEEP}",
                )
            self._fail(self._pruned + 1, "is missing, and no prune accounts for it")
        count = self._last - self._first + 1 if self._first else 0
        keys = frozenset(self._tips)
        return Report(count, self._last, self._pruned, keys & self._known, keys - self._known)

    def _is_linked(self, record: Json) -> bool:
        if record["chain"] in self._tips:
            return record.get("prev") == self._tips[record["chain"]]
        # The first that is seen of a chain starts it, or follows a pruned record.
        previous = record.get("prev_seq")
        return isinstance(previous, int) and previous < (self._first or record["seq"])

    def _settle(self) -> None:
        for record in {record["chain"]: record for record in self._unsettled}.values():
            if not is_authentic(record):
                self._fail(record["seq"], _EDITED)
        self._unsettled.clear()
        self._unsettled_bytes = 0

    def _reject(self, record: Json, seq: int, what: str) -> NoReturn:
        self._fail(seq, what if is_authentic(record) else _EDITED)

    def _fail(self, seq: int, what: str) -> NoReturn:
        """Reports the first damaged record. An edit shows only in a later hash or signature."""
        for record in self._unsettled:
            if not is_authentic(record):
                raise Damage(record["seq"], _EDITED)
        raise Damage(seq, what)


def _matches(record: Json, line: str, row: Row) -> bool:
    try:
        return to_row(record, line) == row
    except (KeyError, TypeError, ValueError):
        return False
