"""The keys that sign delegation tokens. Each function blocks, so call it in a thread."""

import hashlib
import hmac
import json
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm
from jwt.utils import base64url_encode
from msgspec import Struct, field

from fuse_daemon.core.config.sections.mcp import ToolIdentity
from fuse_daemon.core.errors import Unavailable
from fuse_daemon.core.events import Json
from fuse_daemon.core.principal import DEFAULT_TENANT
from fuse_daemon.core.private_files import create_whole

_BITS = 2048


class SigningKey(Struct, frozen=True):
    algorithm: str
    material: bytes | rsa.RSAPrivateKey
    headers: Json = field(default_factory=dict)

    __repr__ = object.__repr__  # It holds secrets.


def signing_key(identity: ToolIdentity, fuse_home: Path, tenant: str) -> SigningKey:
    if identity.signing_key:
        return SigningKey("HS256", tenant_key(identity.signing_key.get_secret_value(), tenant))
    key = _own_key(fuse_home)
    return SigningKey("RS256", key, {"typ": "at+jwt", "kid": _public(key)["kid"]})


def tenant_key(shared: str, tenant: str) -> bytes:
    if tenant == DEFAULT_TENANT:
        return shared.encode()
    return hmac.digest(shared.encode(), f"fuse-tool-identity-tenant:{tenant}".encode(), "sha256")


def key_set(identity: ToolIdentity, fuse_home: Path) -> Json:
    """The JWKS. A shared key is never in it."""
    return {"keys": [] if identity.signing_key else [_public(_own_key(fuse_home))]}


def _public(key: rsa.RSAPrivateKey) -> Json:
    full = RSAAlgorithm.to_jwk(key.public_key(), as_dict=True)
    # These members, in this order, make the thumbprint of RFC 7638.
    members = {name: full[name] for name in ("e", "kty", "n")}
    thumbprint = hashlib.sha256(json.dumps(members, separators=(",", ":")).encode()).digest()
    return members | {"kid": base64url_encode(thumbprint).decode(), "alg": "RS256", "use": "sig"}


def _own_key(fuse_home: Path) -> rsa.RSAPrivateKey:
    path = fuse_home / "identity" / "rs256.pem"
    try:
        if not path.exists():
            _create(path)
        return _parse(path.read_bytes())
    except OSError as error:
        raise Unavailable(f"Cannot use the signing key {path}: {error.strerror}.") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise Unavailable(
            f"{path} is not an unencrypted RSA key of {_BITS} bits or more. "
            "Restore it, or delete it and fuse makes a new one."
        ) from None


# Checking an RSA key takes tens of milliseconds.
@lru_cache(maxsize=2)
def _parse(pem: bytes) -> rsa.RSAPrivateKey:
    key = serialization.load_pem_private_key(pem, None)
    if not isinstance(key, rsa.RSAPrivateKey) or key.key_size < _BITS:
        raise ValueError
    return key


def _create(path: Path) -> None:
    pem = rsa.generate_private_key(65537, _BITS).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    # Processes that start together agree on the first key.
    with suppress(FileExistsError):
        create_whole(path, pem)
