"""Where a token comes from."""

import pytest

from fuse_daemon.core.config.document import ConfigError
from fuse_daemon.core.config.load import load_config
from fuse_daemon.core.config.sections.credentials import CredentialEntry
from fuse_daemon.features.workspace import tokens
from fuse_daemon.services.stored_logins import StoredLogins
from fuse_sandbox.egress.messages import ProxyRefusal
from tests.support.workspace import put

MAVEN = """<settings xmlns="urn:m"><servers><server><id>own</id><username>ann</username>
<password>p@ss</password></server></servers>
<mirrors><mirror><id>own</id><url>https://a.test:443/m</url></mirror></mirrors></settings>"""


def source(project, loop, **fields):
    entry = CredentialEntry(hosts=["a.test"], env="FORGE", **fields)
    return tokens.TokenSource(loop.workspace.egress.context, "forge", entry, [project.path])


@pytest.mark.anyio
async def test_a_program_that_a_command_could_have_written_is_not_run(project, loop):
    planted = put(project.path / "bin/login", f"#!/bin/sh\ntouch {project.path}/ran; echo token")
    planted.chmod(0o755)
    project.environment["PATH"] = f"{planted.parent}:/nowhere"
    for program in ("login", str(planted)):
        with pytest.raises(ProxyRefusal, match="outside the folders"):
            await source(project, loop, command=[program]).token()
    assert not (project.path / "ran").exists()


@pytest.mark.anyio
async def test_the_program_gets_no_variable_that_leads_into_the_workspace(project, loop):
    (link := project.home / "link").symlink_to(project.path)
    project.environment |= {
        "PYTHONPATH": f"/usr/lib:{link}/src",
        "NODE_OPTIONS": f"--require={project.path}/setup.js",
        "BESIDE": f"{project.path}-other",
    }
    command = ["sh", "-c", 'echo "[$PYTHONPATH$NODE_OPTIONS]$BESIDE"']
    assert await source(project, loop, command=command).token() == f"[]{project.path}-other"


@pytest.mark.anyio
async def test_a_rejected_token_is_fetched_again_and_each_is_a_secret(project, loop, monkeypatch):
    monkeypatch.setattr(tokens, "_RETRY_SECONDS", -1)
    put(project.home / "token", "dummy-first\n")
    forge = source(project, loop, command=["cat", "~/token"])
    assert await forge.token() == "dummy-first"
    put(project.home / "token", "dummy-second\n")
    assert await forge.token() == "dummy-first"
    forge.rejected()
    assert await forge.token() == "dummy-second"
    assert "dummy" not in loop.workspace.egress.context.secrets.redact("dummy-first dummy-second")
    put(project.home / "token", "dummy\r\nX-Header: 1")
    with pytest.raises(ProxyRefusal, match="one line"):
        await source(project, loop, command=["cat", "~/token"]).token()


@pytest.mark.parametrize(
    ("tool", "files", "username"),
    [
        ("npm", {".npmrc": '# //b.test/:_authToken=old\n//a.test/npm/:_authToken = "p@ss"\n'}, ""),
        ("npm", {".npmrc": "//a.test/:_auth=YW5uOnBAc3M=\n"}, "ann"),
        ("npm", {".npmrc": "//a.test/:_authToken=${OWN}\n"}, ""),
        ("pip", {".config/pip/pip.conf": "index-url = https://ann:p%40ss@A.test/simple\n"}, "ann"),
        ("uv", {".config/uv/uv.toml": 'index-url = "https://ann:p%40ss@a.test"\n'}, "ann"),
        ("go", {".config/go/env": "GOPROXY=https://ann:p%40ss@a.test,direct\n"}, "ann"),
        ("maven", {".m2/settings.xml": MAVEN}, "ann"),
        ("netrc", {".netrc": "machine a.test\nlogin ann\npassword p@ss\n"}, "ann"),
        (
            "cargo",
            {
                ".cargo/config.toml": '[registries.own]\nindex = "sparse+https://a.test/"\n',
                ".cargo/credentials.toml": '[registries.own]\ntoken = "p@ss"\n',
            },
            "",
        ),
    ],
)
@pytest.mark.parametrize("windows", [False, True])
def test_a_tools_stored_login_is_found(tmp_path, tool, files, username, windows):
    for name, text in files.items():
        saved = "\ufeff" * (tool != "netrc") + text.replace("\n", "\r\n")
        put(tmp_path / name, saved if windows else text).chmod(0o600)
    (login,) = StoredLogins({"OWN": "p@ss"}, tmp_path).of(tool)
    assert (login.host, login.token, login.username) == ("a.test", "p@ss", username)


def test_only_the_users_config_and_an_auth_entry_give_a_credential(project):
    def load(text):
        put(project.fuse_home / "config.yml", text).chmod(0o600)
        return load_config(project.fuse_home, project.path, project.environment)

    put(project.path / ".fuse.local.yml", "credentials: {own: {hosts: [b.test], env: OWN}}")
    forge = "credentials: {forge: {hosts: [A.test.], env: FORGE}}\n"
    auth = "loop_server: {auth: [{token: a, subject: a}, {token: b, credentials: [forge]}]}"
    loaded = load(forge + auth)
    assert {name: e.hosts for name, e in loaded.config.credentials.items()} == {
        "forge": ("a.test",)
    }
    granted = [[*loaded.for_remote(e).config.credentials] for e in loaded.config.loop_server.auth]
    assert granted == [[], ["forge"]]
    for text, cause in (
        (auth, "`credentials` lacks"),
        (forge.replace("A.test.", "'*.test'"), "glob"),
    ):
        with pytest.raises(ConfigError, match=cause):
            load(text)
