"""A record is one line of JSON, signed by the key that its `chain` field spells out.

Its `prev` is the hash of that chain's previous line, so one good signature vouches for all the
lines before it. `seq` counts without gaps across all chains.
"""

import base64
import hashlib
import json
from datetime import datetime

from fuse_daemon.core.events import Json
from fuse_daemon.services.store.database import Row, encode

FORMAT = 1
COLUMNS = "seq, ts, chain, loop_id, tenant, subject, tool, verdict, decision, pruned, record"
_COPIED = COLUMNS.split(", ")[2:-1]
# PostgreSQL indexes no long value, and a model chooses the tool's name.
INDEXED_CHARACTERS = 200


class Signer:
    def __init__(self, seed: bytes) -> None:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        self.chain = self._key.public_key().public_bytes_raw().hex()

    def sign(self, fields: Json) -> Json:
        record = {**fields, "format": FORMAT, "chain": self.chain}
        record["sig"] = base64.b64encode(self._key.sign(encode(record).encode())).decode()
        return record


def is_authentic(record: Json) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    signed = dict(record)
    try:
        text = signed.pop("sig")
        signature = base64.b64decode(text)
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(record["chain"]))
        key.verify(signature, encode(signed).encode())
    except (InvalidSignature, KeyError, TypeError, ValueError):
        return False
    # Base64 has several spellings of the same bytes.
    return bool(base64.b64encode(signature).decode() == text)


def digest(line: str) -> str:
    return hashlib.sha256(line.encode()).hexdigest()


def parse(line: str | bytes) -> tuple[Json, str] | None:
    """The record and its line as fuse writes it. Spacing may differ; a repeated key may not."""
    try:
        record = json.loads(line)
        canonical = encode(record)
        if canonical != line:
            json.loads(line, object_pairs_hook=_refuse_repeats)
        if type(record["seq"]) is int and isinstance(record["chain"], str):
            return record, canonical
    except (KeyError, RecursionError, TypeError, ValueError):
        pass
    return None


def to_row(record: Json, line: str) -> Row:
    """The other columns only repeat parts of the line, for searching."""
    copies = (record.get(name) for name in _COPIED)
    return (
        record["seq"],
        datetime.fromisoformat(record["ts"]).timestamp(),
        *(value[:INDEXED_CHARACTERS] if isinstance(value, str) else value for value in copies),
        line,
    )


def _refuse_repeats(pairs: list[tuple[str, object]]) -> None:
    if len(dict(pairs)) != len(pairs):
        raise ValueError("repeated key")
