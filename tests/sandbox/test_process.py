import platform
import sys
from pathlib import Path

import pytest

from fuse_daemon.core.errors import FuseError
from fuse_sandbox import live, process
from fuse_sandbox.egress.guard import HostFilter
from fuse_sandbox.egress.network import Network
from fuse_sandbox.interpreter import library_mounts
from fuse_sandbox.live import Sandbox, SandboxEnded
from fuse_sandbox.process import run_process
from fuse_sandbox.spec import Mount, SandboxError, SandboxUnavailable, Spec
from tests.support.sandbox import open_sandbox
from tests.support.workspace import put, web_server

pytestmark = pytest.mark.anyio


async def test_a_process_gets_only_what_its_spec_names(tmp_path):
    shown, unnamed = put(tmp_path / "shown/file", "shown"), put(tmp_path / "unnamed")
    spec = Spec(environment={"A": "1"}, mounts=(Mount.read(shown.parent, "/data"),))
    script = f"cat - /data/file; echo $A; cat {unnamed} || touch /data/new"
    done = await run_process(spec, ["sh", "-c", script], input=b"input ")
    assert (done.code, done.stdout) == (1, b"input shown1\n")
    assert b"Read-only file system" in done.stderr


async def test_a_process_can_import_fuse():
    argv = [sys.executable, "-I", "-c", "import anyio, fuse_sandbox.spec"]
    assert (await run_process(Spec(mounts=library_mounts()), argv)).code == 0


async def test_a_process_has_its_own_egress_decision():
    async def decide(host, port):
        return "" if port == site.port else "not that one"

    with web_server({"/": b"page"}) as site:
        spec = Spec(network=Network(HostFilter(decide), private=("127.0.0.1",)))
        done = await run_process(spec, ["curl", "-s", "--noproxy", "", f"127.0.0.1:{site.port}"])
    assert done.stdout == b"page"


async def test_a_process_that_goes_wrong_says_how():
    with pytest.raises(SandboxError, match="more than 1000 bytes"):
        await run_process(Spec(), ["yes"], limit=1000)
    with pytest.raises(TimeoutError):
        await run_process(Spec(), ["sleep", "99"], timeout=0.1)
    with pytest.raises(SandboxError, match="not available in the sandbox"):
        await run_process(Spec(), ["no-such-program"])
    with pytest.raises(SandboxUnavailable, match="no-such-directory"):
        await run_process(Spec(mounts=(Mount.read("/no-such-directory"),)), ["true"])


@pytest.mark.parametrize(
    "reply",
    [
        r"\xff\xff\xff\xff",
        r"\0\0\0\5junk!",
        r"\0\0\0\12\0\0\0\7\0\0\0\2ok",
        r"\0\0\0\12\0\0\0\1\0\0\0\2ok",
    ],
    ids=["huge", "malformed", "unasked", "too few fields"],
)
async def test_a_worker_that_breaks_the_protocol_is_ended(tmp_path, monkeypatch, reply):
    ready = r"\0\0\0\15\0\0\0\0\0\0\0\5ready"
    fake = [
        "bash",
        "-c",
        f"printf '{ready}'; head -c1 >/dev/null; printf '{reply}'; cat >/dev/null",
    ]
    monkeypatch.setattr(live, "Script", lambda *_, **__: fake)
    async with open_sandbox(Spec(), tmp_path) as sandbox:
        with pytest.raises(SandboxEnded):
            await sandbox.run("true")
        assert not sandbox.alive


@pytest.mark.parametrize("cause", ["it needs Linux", "No permissions to create new namespace"])
async def test_nothing_runs_when_the_sandbox_cannot_start(project, monkeypatch, cause):
    project.level = "full"
    monkeypatch.setattr(Sandbox, "has_worked", False)
    if "Linux" in cause:
        monkeypatch.setattr(platform, "system", lambda: "Darwin")
    else:
        refusing = put(project.root / "bwrap", f"#!/bin/sh\necho 'bwrap: {cause}' >&2; exit 1\n")
        refusing.chmod(0o755)
        monkeypatch.setattr(process, "_prepare", process.cache(lambda: (str(refusing), False)))
    async with project.open() as loop:
        with pytest.raises(FuseError, match=cause):
            await loop.workspace.begin_request()
        assert "sandbox.enabled: false" in await loop.fails("touch ran")
    assert not (project.path / "ran").exists()
    assert project.payloads("sandbox.start")[0]["outcome"] == "error"


async def test_the_root_directory_is_no_workspace(project):
    project.path = Path("/")
    async with project.open() as loop:
        assert "Start fuse in a project's directory" in await loop.fails("true")
