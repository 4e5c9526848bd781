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
        # A token that is not given out yet, with its `iat`.
        self._ahead: tuple[int, str] | None = None

    def sign_ahead(self) -> None:
        """Signs the next token now, so that `mint` need not."""
        if not self._ahead or self._ahead[0] != int(time.time()):
            self._ahead = self._sign()

    def mint(self) -> str:
        """A token that nobody has had before, issued in this second."""
        ahead, self._ahead = self._ahead, None
        _, token = ahead if ahead and ahead[0] == int(time.time()) else self._sign()
        self._signatures.append(token.rpartition(".")[2])
        return token

    def _sign(self) -> tuple[int, str]:
        now, key = int(time.time()), self._key
        fresh = {"iat": now, "exp": now + self._lifetime, "jti": os.urandom(16).hex()}
        return now, jwt.encode(self._claims | fresh, key.material, key.algorithm, key.headers)

    def scrub(self, text: str) -> str:
        """Removes minted tokens from the text, and their signatures if those come alone."""
        text = without_tokens(text)
        for signature in tuple(self._signatures):
            text = text.replace(signature, REDACTED)
        return text


def without_tokens(text: str) -> str:
    return _TOKEN.sub(REDACTED, text) if "eyJpc3Mi" in text else text
