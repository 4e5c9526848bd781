"""Finds the placeholder in a request's login header, and puts the token in its place."""

import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from fuse_sandbox.egress.broker.checks import OTHER_LOGIN, header_name
from fuse_sandbox.egress.broker.rules import pattern
from fuse_sandbox.egress.brokered_host import BrokeredCredential
from fuse_sandbox.egress.messages import Headers, ProxyRefusal

_VALUE = re.compile(rb"((?:[A-Za-z-]{1,12} +)?)(\S+)")


class LoginHeader(Struct, frozen=True):
    """A header's value, as the text around its placeholder."""

    credential: BrokeredCredential
    header: bytes
    before: bytes
    after: bytes = b""
    basic: bool = False

    def value(self, token: str) -> bytes:
        text = self.before + token.encode() + self.after
        return b"Basic " + b64encode(text) if self.basic else text


def take_logins(
    headers: Headers, credentials: Sequence[BrokeredCredential]
) -> tuple[list[LoginHeader], Headers]:
    """The logins, and the other headers. It refuses a login that is not a placeholder."""
    logins, others = [], []
    for key, value in headers:
        if not pattern("headers", "login").fullmatch(header_name(key)):
            others.append((key, value))
        elif login := next(filter(None, (_read(key, value, each) for each in credentials)), None):
            logins.append(login)
        elif value:
            raise ProxyRefusal(OTHER_LOGIN.format(f"the header {header_name(key)}"))
    if len({login.credential.name for login in logins}) > 1:
        raise ProxyRefusal("it names two credentials. Send one.")
    return logins, others


def _read(key: bytes, value: bytes, credential: BrokeredCredential) -> LoginHeader | None:
    parts, placeholder = _VALUE.fullmatch(value), credential.placeholder.encode()
    if not parts:
        return None
    if parts[2] == placeholder:
        return LoginHeader(credential, key, parts[1])
    if parts[1].strip().lower() == b"basic":
        with suppress(ValueError):
            user, _, password = b64decode(parts[2], validate=True).partition(b":")
            if password == placeholder and (credential.username or _is_user_name(user)):
                user = credential.username.encode() or user
                return LoginHeader(credential, key, user + b":", basic=True)
            if user == placeholder and _is_user_name(password):
                return LoginHeader(credential, key, b"", b":" + password, basic=True)
    return None


def _is_user_name(half: bytes) -> bool:
    text = half.decode()
    is_token = pattern("tokens", "shape").search(text)
    return bool(pattern("tokens", "user_name").fullmatch(text)) and not is_token
