"""Mints delegation tokens, and finds them again in what a server sends back."""

import math
import os
import re
import time
from collections import deque
from collections.abc import Sequence

import jwt

from fuse_daemon.core.principal import Principal
from fuse_daemon.core.secrets import REDACTED
from fuse_daemon.services.identity.keys import SigningKey

# Each token's claims start with `{"iss":"fuse",`. So this finds the tokens of every loop, whole
# or cut short, and none has to be remembered.
_TOKEN = re.compile(r"(?:eyJ[\w-]{0,200}\.)?eyJpc3MiOiJmdXNlIi[\w-]*(?:\.[\w-]*)?", re.ASCII)
_RECENT = 32


class TokenMinter:
    """Mints tokens for one principal and one audience."""

    def __init__(
        self,
        key: SigningKey,
        principal: Principal,
        audience: str,
        scopes: Sequence[str],
        lifetime: float,
    ) -> None:
        self.audience = audience
        self._key = key
        self._lifetime = math.ceil(lifetime)
        self._claims = {
            "iss": "fuse",
            "sub": principal.subject,
            "aud": audience,
            "act": {"sub": "fuse"},
            "client_id": "fuse",
            "tenant": principal.tenant,
        } | ({"scope": " ".join(scopes)} if scopes else {})
        self._signatures: deque[str] = deque(maxlen=_RECENT)

    def mint(self) -> str:
        now, key = int(time.time()), self._key
        fresh = {"iat": now, "exp": now + self._lifetime, "jti": os.urandom(16).hex()}
        token = jwt.encode(self._claims | fresh, key.material, key.algorithm, key.headers)
        self._signatures.append(token.rpartition(".")[2])
        return token

    def scrub(self, text: str) -> str:
        """Removes minted tokens from the text, and their signatures if those come alone."""
        text = without_tokens(text)
        for signature in tuple(self._signatures):
            text = text.replace(signature, REDACTED)
        return text


def without_tokens(text: str) -> str:
    return _TOKEN.sub(REDACTED, text) if "eyJpc3Mi" in text else text
