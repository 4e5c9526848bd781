"""`fuse mcps login` against a real authorization server, and the loops that use the login."""

import anyio
import pytest

from tests.support.mcp import PATIENT, attached, browser, files_holding, serve
from tests.support.oauth_server import OAuthServer

pytestmark = pytest.mark.anyio


@pytest.fixture
def oauth():
    server = OAuthServer()
    with serve(server) as url:
        server.entry = {"name": "s", "url": f"{url}/mcp", "auth": {"type": "oauth2"}} | PATIENT
        yield server


def log_in(fuse, entry):
    fuse.configure(mcp_servers=[entry])
    return fuse.run("mcps", "login", "s", env=browser(fuse.home))


async def test_a_login_is_private_refreshed_once_and_widened_on_request(fuse, oauth):
    root = fuse.home.parent
    async with attached(root, oauth.entry) as mcp:
        assert "fuse mcps login s" in mcp.notices[0]
        assert oauth.registrations == 0
        assert "connected, 1 tool" in log_in(fuse, oauth.entry).stdout
        await mcp.part.begin_request()
        while not mcp.tools:
            await mcp.part.begin_request()
        assert (await mcp.call("s/whoami")).text == "Bearer [redacted]"

        # A refresh token works once, so loops that refresh together must share the result.
        oauth.valid.clear()
        results = []

        async def use():
            async with attached(root, oauth.entry) as other:
                results.append((await other.call("s/whoami")).text)

        async with anyio.create_task_group() as tasks:
            for _ in range(4):
                tasks.start_soon(use)
        assert results == ["Bearer [redacted]"] * 4
        assert [g["grant_type"] for g in oauth.grants] == ["authorization_code", "refresh_token"]

        oauth.needed_scope = "write"
        assert (await mcp.call("s/whoami")).details == {"failure": "forbidden", "http_status": 403}
        log_in(fuse, oauth.entry)
        assert not (await mcp.call("s/whoami")).is_error

        oauth.revoke_all()
        revoked = await mcp.call("s/whoami")
        assert revoked.details["failure"] == "unauthorized"
        assert "fuse mcps login s" in revoked.text
    for file in files_holding(root, *oauth.issued):
        assert (file.name, file.stat().st_mode & 0o777) == ("oauth.json", 0o600)


async def test_a_registered_client_uses_its_own_id_and_token_file(fuse, oauth):
    file, secret = fuse.home / "tokens/s.json", "client-secret-0123"
    auth = {"client_id": "mine", "client_secret": secret, "token_file": str(file)}
    entry = oauth.entry | {"auth": {"type": "oauth2", "scopes": ["read", "extra"]} | auth}
    log_in(fuse, entry)
    assert files_holding(fuse.home, *oauth.issued) == [file]
    assert file.stat().st_mode & 0o777 == 0o600
    assert secret not in file.read_text()
    assert list(oauth.valid.values()) == [["read", "extra"]]
    oauth.valid.clear()
    async with attached(fuse.home.parent, entry) as mcp:
        assert not (await mcp.call("s/whoami")).is_error
    assert [(g["client_id"], g["client_secret"]) for g in oauth.grants] == [("mine", secret)] * 2
    assert oauth.registrations == 0

    file.write_text("{")
    async with attached(fuse.home.parent, entry) as mcp:
        assert f"{file} is damaged" in mcp.notices[0]


def test_a_failed_login_names_its_cause(fuse, oauth):
    oauth.issuer = "https://other.invalid"
    fuse.configure(mcp_servers=[oauth.entry])
    failed = fuse.run("mcps", "login", "s", env=browser(fuse.home), code=1)
    assert "has a different issuer" in failed.stderr
    assert oauth.registrations == 0
