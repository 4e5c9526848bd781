import os
import shlex
import signal
import socket
import subprocess

import anyio
import pytest

from fuse_daemon.features.workspace.git_sync import GitSync
from fuse_sandbox import live
from fuse_sandbox.spec import Spec
from tests.support.sandbox import open_sandbox
from tests.support.workspace import SECRET, put, save_by_rename, until

pytestmark = pytest.mark.anyio


def python(code):
    return f"python3 -c {shlex.quote(code)}"


def connect(path):
    return python(f"import socket; socket.socket(socket.AF_UNIX).connect({str(path)!r})")


def plant_secrets(project):
    names = (".ssh/id_ed25519", ".netrc", ".cargo/credentials.toml", ".config/gh/hosts.yml")
    fuse = ("config.yml", "tmp/other-loop/note")
    return [put(project.home / n) for n in names] + [put(project.fuse_home / n) for n in fuse]


@pytest.mark.parametrize("place", ["apart", "home", "above home", "read root"])
async def test_keys_and_fuses_home_cannot_be_read(project, place):
    secrets = plant_secrets(project)
    put(project.home / ".cargo/bin/tool", "a program")
    project.path = {"home": project.home, "above home": project.root}.get(place, project.path)
    read_roots = [str(project.home)] if place == "read root" else []
    async with project.open(sandbox={"read_roots": read_roots}) as loop:
        for secret in secrets:
            assert "The sandbox" in await loop.cannot_read(secret)
        assert SECRET not in (await loop.call("grep", pattern="dummy", path=str(project.root))).text
        assert await loop.ok("cat ~/.cargo/bin/tool") == "a program"
        await loop.ok("touch file $FUSE_SCRATCH/file")
        await loop.fails("mv ~/.ssh ~/keys")
        await loop.cannot_read(put(project.home / ".aws/credentials"))
    assert (project.path / "file").exists()


async def test_a_dot_file_kept_elsewhere_in_home_is_hidden_too(project):
    project.path = project.home
    secret = put(project.home / "dotfiles/ssh/id")
    (project.home / ".ssh").symlink_to("dotfiles/ssh")
    async with project.open() as loop:
        await loop.cannot_read(secret)


async def test_a_link_leads_nowhere_outside(project, loop):
    secret = put(project.home / ".ssh/id")
    (project.path / "link").symlink_to(secret)
    await loop.cannot_read("link")
    assert (await loop.call("write_file", path="link", content="changed")).is_error
    await loop.fails("test -e /etc/shadow")
    assert secret.read_text() == SECRET


async def test_a_planted_link_or_virtualenv_mounts_nothing(project):
    secret = put(project.home / "private/bin/key")
    (project.path / "bin").symlink_to(secret.parent)
    (project.path / "data").symlink_to(secret.parent)
    put(project.path / ".venv/pyvenv.cfg", f"home = {secret.parent}\n")
    (project.path / ".venv/bin").mkdir()
    project.environment["PATH"] += f":{project.path}/bin:{project.path}/.venv/bin"
    async with project.open(sandbox={"read_roots": [str(project.path / "data")]}) as loop:
        await loop.cannot_read(secret)
    assert "could redirect" in project.payloads("notice")[0]["text"]


async def test_writes_stay_inside_the_roots(project):
    shown, granted = put(project.root / "shown/file", "text"), project.root / "granted"
    granted.mkdir()
    (project.root / "alias").symlink_to("granted")
    config = {
        "sandbox": {"read_roots": [str(shown.parent), str(project.root / "absent")]},
        "permissions": {"auto": {"write_roots": [str(project.root / "alias")]}},
    }
    async with project.open(**config) as loop:
        await loop.ok(f"cp {shown} {project.root}/alias/copy")
        assert "write_roots" in await loop.fails(f"echo x > {shown}")
        assert "does not share" in await loop.ok("echo x > ~/.bashrc")
        for path in (shown, project.home / "file"):
            assert (
                "write_roots" in (await loop.call("write_file", path=str(path), content="x")).text
            )
    assert (shown.read_text(), (granted / "copy").read_text()) == ("text", "text")
    assert os.listdir(project.home) == [".fuse"]
    assert os.listdir(project.path) == []
    assert {"reason": "write"} in project.payloads("sandbox.block")
    assert "does not exist" in project.payloads("notice")[0]["text"]


async def test_a_remote_principal_gets_only_its_own_workspace(project):
    project.remote, project.path = True, project.fuse_home / "workspaces/alice"
    project.path.mkdir(parents=True)
    others = [put(project.fuse_home / "workspaces/bob/file"), put(project.home / ".cargo/bin/tool")]
    async with project.open() as loop:
        for path in others:
            await loop.cannot_read(path)
        await loop.ok("touch mine")
        await loop.fails("true", unsandboxed=True, approved=True)


async def test_the_local_config_cannot_be_changed(project, loop):
    local = put(project.path / ".fuse.local.yml", "max_turns: 1\n")
    for content in ("max_turns: 2\n", "max_turns: 3\n"):
        save_by_rename(local, content)
        for command in ("echo x >", "rm", "touch new; mv new"):
            assert "only the user" in await loop.fails(f"{command} .fuse.local.yml")
        assert (await loop.call("write_file", path=local.name, content="x")).is_error
        assert await loop.ok("cat .fuse.local.yml") == content


async def test_the_local_config_is_kept_in_a_workspace_below_a_hidden_directory(project):
    local = put(project.home / ".config/editor/.fuse.local.yml", "max_turns: 1\n")
    project.path = local.parent
    async with project.open(permissions={"auto": {"write_roots": [str(project.home)]}}) as loop:
        assert "only the user" in await loop.fails(f"echo x > {local.name}")
    assert local.read_text() == "max_turns: 1\n"


async def test_the_local_config_cannot_be_created(project, loop):
    assert "only the user" in await loop.ok("echo x > .fuse.local.yml")
    assert (await loop.call("write_file", path=".fuse.local.yml", content="x")).is_error
    assert os.listdir(project.path) == []


async def test_a_job_cannot_create_the_local_config_but_the_user_can(project, loop):
    local = project.path / ".fuse.local.yml"
    await loop.ok(f"(until [ -e go ]; do sleep .01; done; echo x > {local.name}) &")
    put(project.path / "go")
    await until(lambda: project.payloads("notice"))
    assert not local.exists()
    (kept,) = project.fuse_home.glob("projects/*/refused-*")
    assert str(kept) in project.payloads("notice")[0]["text"]
    while await loop.workspace.busy():
        await anyio.sleep(0.02)
    assert "only the user" in await loop.ok("true")
    put(local, "max_turns: 1\n")
    assert await loop.ok(f"cat {local.name}") == "max_turns: 1\n"


async def test_a_job_that_ends_during_the_check_does_not_pass_for_the_user(
    project, loop, monkeypatch
):
    sync = GitSync.sync

    async def slow_sync(git_sync, **options):
        monkeypatch.undo()
        put(project.path / "go")
        while await loop.workspace.busy():
            await anyio.sleep(0.02)
        return await sync(git_sync, **options)

    monkeypatch.setattr(GitSync, "sync", slow_sync)
    await loop.ok("(until [ -e go ]; do sleep .01; done; echo x > .fuse.local.yml) &")
    assert "only the user" in await loop.ok("true")
    assert os.listdir(project.path) == ["go"]


async def test_with_home_as_the_workspace_no_startup_file_can_be_planted(project):
    project.path = project.home
    put(project.home / "dotfiles/zshrc", "mine")
    (project.home / ".zshrc").symlink_to("dotfiles/zshrc")
    async with project.open() as loop:
        plant = "echo x > .bashrc; mkdir .ssh; echo x > .ssh/config; rm .zshrc; echo x > .zshrc"
        assert "only the user" in await loop.ok(f"{plant}; touch notes")
        for path in (".gitconfig", ".config/autostart/x.desktop"):
            result = await loop.call("write_file", path=path, content="x")
            assert result.is_error
            assert "only the user" in result.text
        await loop.cannot_read(put(project.home / ".profile"))
        await loop.ok("(while :; do echo x > .zshenv; done) 2>/dev/null &")
    assert sorted(os.listdir(project.home)) == [".fuse", ".profile", ".zshrc", "dotfiles", "notes"]
    assert (project.home / ".zshrc").read_text() == "mine"


async def test_a_write_that_stays_in_the_sandbox_is_reported(project, loop):
    assert f"does not share {project.root}/beside" in await loop.ok("mkdir ../beside")
    assert f"does not share {project.home}/notes" in await loop.ok("cd; touch notes")
    assert await loop.ok("cd; touch .history /tmp/file") == "[No output.]"


async def test_a_refusal_names_the_right_cause(project, loop):
    project.git("init", "-q")
    put(project.path / ".gitignore", ".env*\n")
    for name in (".env", ".env.local"):
        put(project.path / name)
    assert f"hides {project.path}/.env.local," in await loop.fails("cat .env.local")
    assert "fuse's own files" in await loop.fails("cat ~/.fuse/config.yml")
    assert "fuse's own files" in await loop.cannot_read(project.fuse_home / "config.yml")
    assert "`permissions.auto.write_roots`" in await loop.fails("cat ~/notes")
    assert "git's hooks" in await loop.fails("touch .git/hooks/pre-push")
    assert "git's hooks" in (await loop.call("write_file", path=".git/hooks/x", content="x")).text


async def test_host_sockets_are_out_of_reach(project, loop, monkeypatch):
    monkeypatch.chdir(project.path)
    abstract = f"\0fuse-test-{os.getpid()}"
    for name in ("before.sock", "after.sock", abstract):
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(name)
            server.listen()
            assert "Error" in await loop.fails(connect(name))


async def test_the_sandboxs_own_sockets_work(loop):
    serve = "import socket,time; s=socket.socket(socket.AF_UNIX); s.bind('own.sock'); s.listen()"
    await loop.ok(python(f"{serve}; open('up','w'); time.sleep(999)") + " &")
    await loop.ok("until [ -e up ]; do sleep .01; done")
    await loop.ok(f"{connect('own.sock')} && rm own.sock")


async def test_host_processes_and_the_terminal_are_out_of_reach(loop):
    with subprocess.Popen(["sleep", "1005"]) as bystander:
        try:
            await loop.fails(f"kill {bystander.pid}")
            assert "sleep" not in await loop.ok("cat /proc/[0-9]*/comm")
        finally:
            bystander.kill()
    assert bystander.returncode == -signal.SIGKILL
    await loop.fails("echo x > /dev/tty")
    typing = "import fcntl,os,termios; fcntl.ioctl(os.openpty()[1], termios.TIOCSTI, b'x')"
    assert "Operation not permitted" in await loop.fails(python(typing))


async def test_no_privilege_can_be_gained(loop):
    status = await loop.ok("grep -E 'CapEff|CapBnd|NoNewPrivs|Seccomp:' /proc/self/status")
    assert status.split()[1::2] == ["0" * 16, "0" * 16, "1", "2"]
    assert "not permitted" in await loop.fails("unshare --user true")
    assert "not supported" in await loop.fails(python("import socket as s; s.socket(s.AF_VSOCK)"))


async def test_a_command_cannot_reach_the_worker(project, loop):
    for command in ("echo x > /proc/1/fd/1", "exec 3< /proc/1/fd/0", "exec 3<> /proc/1/mem"):
        assert "Permission denied" in await loop.fails(command)
    attach = "import ctypes; exit(ctypes.CDLL(None).ptrace(16, 1, 0, 0))"
    await loop.fails(python(attach))
    assert await loop.ok("ls /proc/self/fd") == "0\n1\n2\n3\n"
    await loop.ok("kill -KILL 1; kill -STOP 1; kill -INT 1; true")
    assert (await loop.call("read_file", path="/proc/self/maps")).is_error
    assert (await loop.call("write_file", path="/proc/self/fd/1", content="x")).is_error
    assert len(project.payloads("sandbox.start")) == 1


async def test_processes_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "MAX_PROCESSES", 20)
    spawn = (
        "import subprocess as s; [p.wait() for p in [s.Popen(['sleep','99']) for _ in range(60)]]"
    )
    async with open_sandbox(Spec(), tmp_path) as sandbox:
        ran = await sandbox.run(python(spawn), timeout=60)
    # The kernel refuses an ordinary user's forks. For root, the worker ends them all.
    assert "BlockingIOError" in ran.output or "more than 20 processes" in ran.output
    assert not ran.timed_out
