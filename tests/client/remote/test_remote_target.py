import pytest

from fuse_client.errors import UsageError
from fuse_client.remote.server import parse_target


@pytest.mark.parametrize(
    ("given", "target", "tls"),
    [
        ("127.0.0.1:8787", "127.0.0.1:8787", False),
        ("LOCALHOST:1", "localhost:1", False),
        ("[::1]:1", "[::1]:1", False),
        ("fuse.example.com:8787", "fuse.example.com:8787", True),
        ("192.0.2.1:1", "192.0.2.1:1", True),
        ("http://fuse.example.com:1/", "fuse.example.com:1", False),
        ("https://localhost", "localhost:443", True),
    ],
)
def test_a_token_leaves_the_machine_under_tls_unless_told(given, target, tls):
    assert parse_target(given) == (target, tls)


@pytest.mark.parametrize("given", ["host", ":1", "host:x", "host:99999", "ftp://h:1", "h:1/path"])
def test_a_bad_target_is_a_usage_error(given):
    with pytest.raises(UsageError, match="HOST:PORT"):
        parse_target(given)
