import hashlib
import hmac
import json
import time
from base64 import urlsafe_b64decode
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.config.sections.mcp import ToolIdentity
from fuse_daemon.core.errors import Unavailable
from fuse_daemon.core.principal import Principal
from fuse_daemon.features.mcp.faults import key_warnings
from fuse_daemon.services.identity.keys import SigningKey, key_set, signing_key
from fuse_daemon.services.identity.tokens import TokenMinter, without_tokens

KEY = "a-shared-key-of-more-than-32-bytes"


def mint(identity, home, tenant):
    key = signing_key(identity, home, tenant)
    return TokenMinter(key, Principal(tenant, "alice"), "rentals", ["a", "b"], 90).mint()


@pytest.mark.parametrize(
    ("tenant", "key"),
    [
        ("_default", KEY.encode()),
        ("acme", hmac.digest(KEY.encode(), b"fuse-tool-identity-tenant:acme", hashlib.sha256)),
    ],
)
def test_hs256_is_signed_with_the_tenants_key(tmp_path, tenant, key):
    token = mint(ToolIdentity(signing_key=KEY), tmp_path, tenant)
    header, claims, signature = (urlsafe_b64decode(part + "==") for part in token.split("."))
    assert signature == hmac.digest(key, token.rpartition(".")[0].encode(), hashlib.sha256)
    assert json.loads(header) == {"alg": "HS256", "typ": "JWT"}
    claims = json.loads(claims)
    assert claims.pop("exp") - claims.pop("iat") == 90
    assert len(claims.pop("jti")) == 32
    assert claims == {
        "iss": "fuse",
        "sub": "alice",
        "aud": "rentals",
        "act": {"sub": "fuse"},
        "scope": "a b",
        "client_id": "fuse",
        "tenant": tenant,
    }
    assert key_set(ToolIdentity(signing_key=KEY), tmp_path) == {"keys": []}


def test_rs256_has_one_private_key_whose_public_part_is_published(tmp_path):
    with ThreadPoolExecutor() as pool:
        tokens = list(pool.map(lambda tenant: mint(ToolIdentity(), tmp_path, tenant), "abc"))
    (public,) = key_set(ToolIdentity(), tmp_path)["keys"]
    assert set(public) == {"kty", "n", "e", "kid", "alg", "use"}
    for token in tokens:
        header = {"alg": "RS256", "typ": "at+jwt", "kid": public["kid"]}
        assert jwt.get_unverified_header(token) == header
        assert jwt.decode(token, jwt.PyJWK(public), audience="rentals")["sub"] == "alice"
        assert without_tokens(f"Bearer {token}!") == "Bearer [redacted]!"
    (file,) = (tmp_path / "identity").iterdir()
    assert file.stat().st_mode & 0o777 == 0o600
    file.write_text("damaged")
    with pytest.raises(Unavailable, match="Restore it"):
        key_set(ToolIdentity(), tmp_path)
    assert file.read_text() == "damaged"


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text(), st.text(), st.text(), st.text())
def test_any_loops_token_is_found_in_any_text(subject, tenant, before, after):
    minter = TokenMinter(SigningKey("HS256", KEY.encode()), Principal(tenant, subject), "a", [], 1)
    _, claims, signature = (token := minter.mint()).split(".")
    scrubbed = without_tokens(before + token + after)
    assert claims not in scrubbed
    assert signature not in scrubbed


def test_a_token_signed_ahead_is_given_out_once_and_only_within_its_second(monkeypatch):
    def claims():
        return jwt.decode(minter.mint(), options={"verify_signature": False})

    minter = TokenMinter(SigningKey("HS256", KEY.encode()), Principal("t", "s"), "a", [], 9)
    monkeypatch.setattr(time, "time", lambda: 100.5)
    minter.sign_ahead()
    with monkeypatch.context() as patch:
        patch.delattr(jwt, "encode")
        first = claims()
    assert first["jti"] != claims()["jti"]
    minter.sign_ahead()
    monkeypatch.setattr(time, "time", lambda: 101.0)
    assert (first["iat"], claims()["iat"]) == (100, 101)


def test_another_issuers_token_is_left_alone():
    token = jwt.encode({"iss": "fuselage"}, KEY)
    assert without_tokens(token) == token


@pytest.mark.parametrize(
    ("key", "audiences", "tenants", "warnings"),
    [
        (KEY, "a", "t", 0),
        (KEY, "ab", "t", 1),
        (KEY, "a", "tu", 1),
        (None, "ab", "tu", 0),
        ("short", "a", "t", 1),
        ("short", "", "tu", 0),
    ],
)
def test_a_key_that_is_weak_or_widely_shared_gets_a_warning(key, audiences, tenants, warnings):
    server = {"url": "https://mcp.invalid", "auth": {"type": "identity"}}
    auth = [{"token": t * 20, "tenant": t, "subject": "s"} for t in tenants]
    config = Config.model_validate(
        {
            "tool_identity": {"signing_key": key},
            "mcp_servers": [server | {"name": a, "audience": a} for a in audiences],
            "loop_server": {"auth": auth},
        }
    )
    assert len(key_warnings(config)) == warnings
