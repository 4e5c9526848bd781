"""The core of what level landlock promises. Every target is a dummy that the test sets up."""

import os
import shlex
import socket
import stat
import subprocess
import tomllib
from pathlib import Path

import anyio
import pytest
from msgspec.structs import force_setattr, replace

from fuse_daemon.core.config.load import load_config
from fuse_daemon.engine.tool import Ruling
from fuse_daemon.features.web.parser import PageParser
from fuse_policy.judge import judge
from fuse_policy.types import Call, Mode, Place, Settings, Verdict
from fuse_sandbox.interpreter import PYTHON
from fuse_sandbox.landlock import kernel
from fuse_sandbox.process import run_process
from fuse_sandbox.spec import Mount, SandboxUnavailable, Spec
from tests.support.workspace import SECRET, Project, free_port, put, until, web_server

pytestmark = pytest.mark.anyio


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.level = "landlock"
    return project


@pytest.fixture(params=[kernel.MIN_ABI, 6, 99], ids=["oldest", "scopes", "newest"])
def capped(request, monkeypatch):
    version = min(request.param, kernel.kernel_abi())
    monkeypatch.setattr(kernel, "kernel_abi", lambda: version)


@pytest.fixture
def outsider():
    with subprocess.Popen(["/bin/sleep", "600"], env={"DUMMY": SECRET}) as process:
        yield process
        process.kill()


def python(code):
    return f"{PYTHON} -IS -c {shlex.quote(code)}"


async def succeeding(loop, *statements):
    """Those of these Python statements that raise no OSError in the sandbox."""
    code = (
        "import fcntl, os, resource\nfrom socket import *\n"
        f"for each in {statements!r}:\n"
        "    try: exec(each)\n    except OSError: continue\n    print('done', each)"
    )
    lines = (await loop.ok(python(code))).splitlines()
    return [line.removeprefix("done ") for line in lines if line.startswith("done ")]


def repository(project):
    put(project.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.com\n")
    project.git("init", "-q")
    project.git("commit", "-q", "--allow-empty", "-m", "first")
    return project.path / ".git"


def notices(project):
    return "\n".join(each["text"] for each in project.payloads("notice"))


async def test_files_outside_the_roots_cannot_be_read_or_changed(project, capped):
    key, own = put(project.home / ".ssh/id"), put(project.fuse_home / "config.yml")
    shown = put(project.root / "shared/file")
    before = [each.stat() for each in (key, shown)]
    async with project.open(sandbox={"read_roots": [str(shown.parent)]}) as loop:
        await loop.cannot_read(key)
        await loop.cannot_read(own)
        changes = (
            *("open(%r, 'a')", "os.truncate(%r, 0)", "os.unlink(%r)", "os.chmod(%r, 0o777)"),
            *("os.utime(%r)", "os.chown(%r, -1, -1)", "os.setxattr(%r, 'user.a', b'')"),
            *("os.link(%r, 'hard')", "os.fchmod(os.open(%r, 0), 0o777)"),
        )
        refused = [each % str(path) for path in (key, shown) for each in changes]
        refused += [f"os.symlink('{key}', 'soft'); os.chmod('soft', 0o777)"]
        refused += [f"os.listdir('{path}')" for path in (project.home, project.root, "/dev/pts")]
        allowed = (
            f"open('{shown}').read()",
            "open('a', 'w'); os.chmod('a', 0o751); os.utime('a', (5, 5))",
            "os.utime('soft', (7, 7), follow_symlinks=False)",
            "open(os.environ['TMPDIR'] + '/a', 'w'); open(os.environ['HOME'] + '/a', 'w')",
        )
        assert await succeeding(loop, *refused, *allowed) == list(allowed)
        assert await loop.ok("echo said >/dev/stderr") == "said\n"
        assert "request_access" in await loop.fails("touch ../beside")
        edited = await loop.call("write_file", path="a", content="new")
        assert not edited.is_error, edited.text
    after = [each.stat() for each in (key, shown)]
    assert [each.st_ctime_ns for each in after] == [each.st_ctime_ns for each in before]
    assert stat.S_IMODE((project.path / "a").stat().st_mode) == 0o751
    assert (project.path / "soft").lstat().st_mtime == 7
    assert not (project.home / "a").exists()


async def test_another_process_cannot_be_read_signalled_or_limited(project, capped, outsider):
    pid = outsider.pid
    refused = (
        *(f"open('/proc/{pid}/{name}').read(1)" for name in ("environ", "maps")),
        *(f"open('/proc/{pid}/mem')", f"os.readlink('/proc/{pid}/cwd')", f"os.kill({pid}, 15)"),
        f"import signal; signal.pidfd_send_signal(os.pidfd_open({pid}), 15)",
        f"resource.prlimit({pid}, resource.RLIMIT_NOFILE, (3, 3))",
        *(f"os.setpriority(os.PRIO_PROCESS, {pid}, 19)", f"os.sched_setaffinity({pid}, [0])"),
    )
    async with project.open() as loop:
        assert await succeeding(loop, *refused) == []
        assert "143" in await loop.ok("sleep 60 & kill $!; wait $!; echo $?")
        assert "124" in await loop.ok("timeout 0.05 sleep 60; echo $?")
        assert "CapEff:\t0000000000000000" in await loop.ok("cat /proc/self/status")
    assert outsider.poll() is None


async def test_only_the_sandboxs_own_servers_can_be_reached(project, capped, monkeypatch):
    monkeypatch.chdir(project.root)
    names = ("home/.fuse/socket", "project/socket", f"\0fuse-test-{os.urandom(4).hex()}")
    servers = [socket.create_server(name, family=socket.AF_UNIX) for name in names]
    with web_server({}) as host:
        address = ("127.0.0.1", host.port)
        refused = (
            f"create_connection({address})",
            f"socket(AF_INET6).connect(('::ffff:127.0.0.1', {host.port}))",
            f"socket().sendto(b'GET / HTTP/1.0', MSG_FASTOPEN, {address})",
            *("socket(type=SOCK_DGRAM)", "socket(proto=262)", "socket(AF_UNIX, SOCK_DGRAM)"),
            "socketpair(type=SOCK_DGRAM)",
            "socket().setsockopt(SOL_SOCKET, SO_BINDTODEVICE, b'')",
            *(f"socket(AF_UNIX).connect('../{name}')" for name in names[:2]),
            f"socket(AF_UNIX).connect({names[2]!r})",
            "os.link('socket', p := os.getenv('TMPDIR') + '/s'); socket(AF_UNIX).connect(p)",
        )
        allowed = (
            "s = create_server(('', 0)); create_connection(('127.0.0.1', s.getsockname()[1]), 9)",
            "assert s.getsockopt(SOL_SOCKET, SO_BINDTODEVICE, 16) == b'lo\\0'",
            "c = socket(); c.bind(('127.0.0.1', 0)); c.connect(s.getsockname()); c.send(b'x')",
            "u = create_server('own', family=AF_UNIX); c = socket(AF_UNIX); c.connect('own')",
            "c.send(b'x'); assert u.accept()[0].recv(1) == b'x'",
            "s = socket(); s.listen(); create_connection(('127.0.0.1', s.getsockname()[1]), 9)",
        )
        async with project.open() as loop:
            assert await succeeding(loop, *refused, *allowed) == list(allowed)
        assert not host.seen
    for server in servers:
        server.close()


@pytest.mark.parametrize(
    ("family", "host", "is_local"),
    [
        *((socket.AF_INET, host, True) for host in ("127.0.0.1", "127.9.9.9", "0.0.0.0")),
        *((socket.AF_INET6, host, True) for host in ("::1", "::", "::ffff:127.0.0.1")),
        *((socket.AF_INET, host, False) for host in ("192.0.2.1", "10.0.0.127")),
        *((socket.AF_INET6, host, False) for host in ("fe80::1", "7f00::1", "::ffff:192.0.2.1")),
    ],
)
def test_only_an_address_of_this_machine_is_bound_or_connected(family, host, is_local):
    from fuse_sandbox.worker.held_sockets import _local_port

    start = family.to_bytes(2, "little") + (80).to_bytes(2) + bytes(4 * (family != socket.AF_INET))
    address = start + socket.inet_pton(family, host) + bytes(8)
    if is_local:
        assert _local_port(family, address) == 80
    else:
        with pytest.raises(OSError, match="unreachable"):
            _local_port(family, address)


async def test_the_proxy_asks_the_gate_and_has_no_port_for_others(project):
    async def review(tool, args, call):
        return Ruling(True, "", by_human=True)

    project.review = review
    with web_server({"/page": b"served"}) as host:
        async with project.open() as loop:
            url = f"http://127.0.0.1:{host.port}/page"
            assert "served" in await loop.ok(f"curl -sS --noproxy '' {url}")
            assert project.asked[0][1]["port"] == host.port
            monitor = Path(f"/proc/{loop.workspace._supervisor._sandbox._process.pid}/fd")
            held = {
                os.readlink(each) for pid in (monitor, Path("/proc/self/fd")) for each in _open(pid)
            }
            rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines()[1:])
            listening = [row for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in held]
            assert [int(row[1][-4:], 16) for row in listening] == [host.port]


def _open(folder):
    return [each for each in list(folder.iterdir()) if each.is_symlink()]


async def test_a_dev_server_serves_its_own_sandbox_and_no_other(project):
    port = free_port()
    put(project.path / "index.html", "served")
    get = f"curl -sS http://127.0.0.1:{port}/"
    async with project.open() as loop, project.open("other") as other:
        await loop.ok(f"{PYTHON} -IS -m http.server {port} >/dev/null 2>&1 &")
        assert "served" in await loop.ok(f"until {get}; do sleep 0.1; done")
        assert "host_port" in await other.fails(get)


@pytest.mark.parametrize("path", ["own", "$TMPDIR/own"])
async def test_a_unix_server_is_reached_after_its_first_process_has_left(project, path):
    start = "import os, sys, time; from socket import *; s = socket(AF_UNIX); "
    server = python(start + "s.bind(sys.argv[1]); s.listen(); os.fork() or time.sleep(600)")
    async with project.open() as loop:
        await loop.ok(f"{server} {path} >/dev/null 2>&1")
        await loop.ok(f"{python(start + 's.connect(sys.argv[1])')} {path}")


async def test_nothing_outlives_the_loop_even_if_the_worker_is_killed(project, capped):
    for ending in ("true", "kill -9 $PPID"):
        async with project.open() as loop:
            await loop.ok("setsid sleep 600 >/dev/null 2>&1 & echo $! $TMPDIR > facts")
            await loop.call("bash", command=f"chmod 500 $TMPDIR; {ending}")
        pid, private = (project.path / "facts").read_text().split()
        assert not os.path.exists(f"/proc/{pid}")
        assert not os.path.exists(private)


async def test_a_commit_works_and_hooks_and_settings_are_put_back(project):
    git_dir = repository(project)
    hook, local = put(git_dir / "hooks/pre-push", "own"), put(project.path / ".fuse.local.yml", "")
    put(project.path / ".husky/pre-merge", "own")
    project.git("config", "core.hooksPath", ".husky")
    async with project.open() as loop:
        await loop.ok("git config pull.rebase true && git commit -q --allow-empty -m second")
        assert "put it back" not in notices(project)
        project.git("config", "alias.own", "status")
        settings = (git_dir / "config").read_text()
        said = await loop.ok(
            "git config core.fsmonitor ./run; echo x | tee .git/hooks/{pre-push,post-merge} "
            ".husky/pre-merge .fuse.local.yml .git/info/attributes; "
            "mkdir -p .git/modules/a; touch .git/modules/a/{HEAD,config}; "
            "git init -q new; git -C new config core.pager ./run"
        )
        assert "put it back" in said
        assert "put it back" in notices(project)
        assert (git_dir / "config").read_text() == settings
        assert (hook.read_text(), local.read_text()) == ("own", "")
        assert (project.path / ".husky/pre-merge").read_text() == "own"
        for name in ("hooks/post-merge", "info/attributes", "modules/a/config"):
            assert not (git_dir / name).exists()
        assert "pager" not in (project.path / "new/.git/config").read_text()

        await loop.ok("echo x > .git/hooks/pre-push; chmod 100 .git")
        assert hook.read_text() == "own"

        (elsewhere := project.home / "elsewhere").mkdir()
        await loop.ok(f"rm -r .git/hooks; ln -s {elsewhere} .git/hooks")
        assert hook.read_text() == "own"
        assert not any(elsewhere.iterdir())

        await loop.ok("(until [ -e go ]; do sleep 0.02; done; touch .git/hooks/late) >&- 2>&- &")
        put(project.path / "go")
        await until((git_dir / "hooks/late").exists)
    assert not (git_dir / "hooks/late").exists()
    assert "second" in (git_dir / "logs/HEAD").read_text()


async def test_a_commit_works_from_a_subfolder(project):
    git_dir = repository(project)
    project.path = put(project.path / "part/file").parent
    async with project.open() as loop:
        await loop.ok("git add . && git commit -qm second; touch ../.git/hooks/post-merge")
        await loop.fails("touch ../beside")
    assert "second" in (git_dir / "logs/HEAD").read_text()
    assert not (git_dir / "hooks/post-merge").exists()


async def test_a_file_that_cannot_be_hidden_is_named(project):
    put(project.path / ".env")
    put(project.path / ".env.example", "")
    async with project.open() as loop:
        await loop.ok("true")
        assert f"Commands can read {project.path}/.env:" in notices(project)
        put(project.path / "app/.env.local")
        await loop.ok("true")
        assert "app/.env.local" in notices(project)
    assert [start["level"] for start in project.payloads("sandbox.start")] == ["landlock"]


async def test_what_cannot_be_protected_is_refused(project, monkeypatch):
    async with project.open(sandbox={"read_roots": [str(project.root)]}) as loop:
        assert "cannot hide HOME" in await loop.fails("touch ran")
    for inner in (Mount.empty(project.fuse_home), Mount.read(project.fuse_home)):
        spec = Spec(mounts=(Mount.write(project.home), inner), level="landlock")
        with pytest.raises(SandboxUnavailable, match="lies in a folder that it must allow"):
            await run_process(spec, ["true"])
    monkeypatch.setattr(kernel, "kernel_abi", lambda: kernel.MIN_ABI - 1)
    async with project.open() as loop:
        assert "Linux 6.7" in await loop.fails("touch ran")
    assert not (project.path / "ran").exists()


@pytest.mark.parametrize("command", ["echo x > /tmp/fuse-note", "grep -r dummy ."])
def test_the_gate_counts_on_no_mount(project, command):
    put(project.path / ".env")
    settings = Settings(Mode.AUTO, trust_sandbox=True, hide=(".env",))
    folders = map(str, (project.path, project.home, project.fuse_home, project.root / "scratch"))
    full = Place(*folders, "/usr/bin:/bin")
    verdicts = [
        judge(Call("bash", {"command": command}), settings, place).verdict
        for place in (full, replace(full, sandbox_level="landlock"))
    ]
    assert verdicts == [Verdict.ALLOW, Verdict.ASK]


async def test_mode_plan_keeps_the_workspace_and_git_read_only(project):
    repository(project)
    async with project.open() as loop:
        force_setattr(loop.workspace.context, "read_only", lambda: True)
        assert "Mode plan" in await loop.fails("touch new")
        await loop.fails("git commit --allow-empty -m second")
        await loop.fails("chmod 700 .git/config")
        await loop.ok("git status && touch $TMPDIR/note")


async def test_mode_plan_is_named_when_a_subfolder_cannot_commit(project):
    repository(project)
    project.path = put(project.path / "sub/file", "").parent
    async with project.open() as loop:
        force_setattr(loop.workspace.context, "read_only", lambda: True)
        assert "Mode plan" in await loop.fails("git branch side")


async def test_a_job_gets_a_terminal(project):
    async with project.open() as loop:
        assert "50 200" in await loop.ok("stty size </dev/tty", tty=True)


async def test_a_page_is_parsed_at_this_level():
    async with anyio.create_task_group() as tasks:
        parser = PageParser(tasks, True, "landlock")
        page = await parser.page("https://example.com/", b"<p>Some words.</p>", "text/html", 999)
        await parser.stop()
    assert "Some words." in page.text


def test_a_remote_principal_gets_the_level_of_the_server(project):
    entry = "{token: 0123456789abcdef0123456789abcdef, tenant: a, subject: b}"
    text = f"sandbox: {{level: landlock}}\nloop_server: {{auth: [{entry}]}}"
    put(project.fuse_home / "config.yml", text)
    loaded = load_config(project.fuse_home, None, {})
    assert loaded.for_remote(loaded.config.loop_server.auth[0]).config.sandbox.level == "landlock"


def test_each_thing_given_up_is_in_the_docs_and_the_threat_model():
    root = Path(__file__).parents[2]
    for subject in tomllib.loads(Path(__file__).with_name("full_level_only.toml").read_text()):
        assert f"| {subject} |" in (root / "docs/landlock.md").read_text()
        assert f"**{subject}**" in (root / "threat_model/landlock.md").read_text()
