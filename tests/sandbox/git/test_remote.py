"""Push, fetch and pull with the user's credentials, against real servers. The test is the gate."""

import socket
import subprocess
from contextlib import asynccontextmanager

import pytest

from fuse_daemon.engine.tool import Ruling
from tests.support.git_servers import PASSWORD, http_server, ssh_server
from tests.support.workspace import Project, put

pytestmark = pytest.mark.anyio

ADVANCE = (
    "git clone -q ../r.git ../other; cd ../other; echo 1 >n; git add n;"
    "git commit -qm theirs; git push -q"
)


class Repository(Project):
    def __init__(self, root):
        super().__init__(root)
        # The ruling on each transfer, and each as the gate got it.
        self.ruling, self.steps = Ruling(True), []
        put(self.home / ".gitconfig", "[user]\nname = A\nemail = a@b\n[init]\ndefaultBranch = main")
        self.user(
            "git init -q; echo 1 >a; git add a; git commit -qm one; git init -q --bare ../r.git"
        )

    async def review(self, tool, args, call):
        if tool != "bash":
            return Ruling(False, "Permission denied.")
        self.steps.append((args["command"], call))
        return Ruling(True, by_human=True) if call.shown_before else self.ruling

    def user(self, script):
        options = {"cwd": self.path, "env": self.environment, "text": True}
        return subprocess.check_output(["bash", "-ec", script], **options).strip()

    def script(self, path, body):
        put(self.path / path, f"#!/bin/sh\n{body}\n").chmod(0o755)

    def store_password(self, url):
        with (self.home / ".git-credentials").open("a") as file:
            file.write(url.replace("://", f"://ada:{PASSWORD}@") + "\n")
        self.user("git config --global credential.helper store")

    def pushed(self):
        return self.user("git -C ../r.git branch --format='%(refname:short)=%(subject)'").split()

    @asynccontextmanager
    async def asking(self):
        """Yields a function that runs a line after a yes. It returns the prompt and the result."""
        async with self.open() as loop:

            async def run(command):
                objection = loop.tools["bash"].objection({"command": command})
                result = await loop.call("bash", approved=True, command=command)
                return objection, result

            self.ruling = Ruling(False, "A second prompt.")
            yield run


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path)


@pytest.fixture
def http(repo):
    with http_server(repo.root) as server:
        repo.user(f"git remote add origin {server.url}/r.git")
        repo.store_password(server.url)
        yield server


@pytest.fixture
def ssh(repo):
    with ssh_server(repo.root, repo.home) as (url, repo.environment["SSH_AUTH_SOCK"]):
        repo.user(f"git remote add origin {url}/r.git")
        yield url


@pytest.mark.parametrize("server", ["http", "ssh"])
async def test_push_fetch_and_pull_work_and_no_hook_gets_the_credentials(repo, server, request):
    request.getfixturevalue(server)
    repo.script(".git/hooks/pre-push", "exit 1")
    look = f"env; ls /run; grep -rs {PASSWORD[:-1]}. /run/fuse-git ~ /tmp/fuse*"
    repo.script(".git/hooks/post-merge", f"{{ {look}; /usr/bin/git push || echo refused; }} >seen")
    async with repo.open() as loop:
        output = await loop.ok("git commit -qm two --allow-empty && git push -u origin main | cat")
        assert repo.pushed() == ["main=two"]
        assert "pre-push did not run" in output
        repo.user(ADVANCE)
        assert "theirs" in await loop.ok("git fetch -q --all && git log -1 --format=%s @{u}")
        assert await loop.ok("git ls-remote -h origin 2>/dev/null | cut -f2") == "refs/heads/main\n"
        output += await loop.ok("cd /tmp; git -C $OLDPWD -c color.ui=never pull --ff-only")
    assert repo.user("git log -1 --format=%s; cat n") == "theirs\n1"
    seen = (repo.path / "seen").read_text()
    assert "refused" in seen
    assert not any(word in seen + output for word in ("SSH_AUTH_SOCK", PASSWORD, "fuse-remote"))


async def test_a_script_gets_nothing_without_the_gates_decision(repo, http):
    repo.script("release", "git push origin main:$1")
    async with repo.open() as loop:
        await loop.ok("./release first")
        repo.ruling = Ruling(False, "Permission denied: no.")
        assert "Permission denied: no." in await loop.fails("./release second")
        await loop.fails("/run/fuse-git/user/real/git push origin main:third")
        assert "without the user's credentials" in await loop.fails("git push --exec=x origin main")
    assert [command for command, _ in repo.steps] == [
        f"git push origin main:{name}" for name in ("first", "second")
    ]
    assert repo.pushed() == ["first=one"]


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("git tag v; timeout 60 git push -u origin HEAD 2>&1 | tail -3", "pushes main to origin ("),
        ("git switch -qc x && git push -u origin HEAD", "checked out by then to origin"),
        ('git push -u origin "$(git branch --show-current)"', "pushes main to origin ("),
        ("git switch -qc x && git push origin $(git rev-parse --abbrev-ref HEAD)", "by then to"),
        ('mkdir d; cd d && git push -f origin "$(echo main)"', "force-pushes $(echo main) to"),
        ("bash -c 'git push origin main && git fetch'", "It fetches the tracked branches"),
        ("git remote add new {}/./r.git && git push new main", "The agent chose that address."),
    ],
)
async def test_one_yes_covers_what_its_prompt_showed(repo, http, line, shown):
    async with repo.asking() as run:
        objection, result = await run(line.format(http.url))
    assert shown in objection.reason
    assert http.url in objection.reason
    assert not result.is_error, result.text
    assert repo.pushed()


async def test_a_yes_covers_nothing_that_its_prompt_did_not_show(repo, http):
    repo.script("x", 'git "$@"')
    async with repo.asking() as run:
        for line in (
            "./x push -f origin main; false && git push origin main",
            "./x push origin main:other; false && git push origin main",
            "b=:main; git push origin $b",
            "./x switch -qc elsewhere; git push origin HEAD",
            f"./x remote set-url origin {http.url}/./r.git; git push origin main",
        ):
            assert "A second prompt." in (await run(line))[1].text, line
    assert repo.pushed() == []


async def test_a_local_bare_repository_works_after_a_yes(repo):
    repo.user("git remote add origin ../r.git")
    repo.script("../r.git/hooks/update", 'touch ~/ran hooks/planted; [ "$1" != refs/heads/no ]')
    async with repo.asking() as run:
        objection, result = await run("git push -u origin main")
        assert objection.verdict == "ask"
        assert f"main to origin ({repo.root}/r.git)" in objection.reason
        assert repo.pushed() == ["main=one"], result.text
        objection, result = await run("git push origin main:no")
        assert (objection.verdict, "hook declined" in result.text) == ("explain", True)
        assert not [*repo.root.rglob("ran"), *repo.root.rglob("planted")]
        repo.user(ADVANCE)
        await run(f"git pull; git remote add b file://{repo.root}/r; git push b main:copy")
    assert repo.pushed() == ["copy=theirs", "main=theirs"]


async def test_a_path_that_the_agent_chose_needs_a_person_and_a_hidden_one_stays_shut(repo):
    repo.user("git clone -q --bare . ~/.password-store")
    async with repo.open() as loop:
        assert "no person approved" in await loop.fails("git push ../r.git main")
        repo.ruling = Ruling(True, by_human=True)
        await loop.fails(f"git fetch {repo.home}/.password-store")
        await loop.ok("git init -q --bare /tmp/own; git push /tmp/own main")
    assert (len(repo.steps), repo.pushed()) == (1, [])


async def test_pull_rebases_when_asked(repo, http):
    repo.user(f"git push -q ../r.git main; {ADVANCE}")
    async with repo.open() as loop:
        assert "tracks no remote" in await loop.fails("echo 2 >a; git commit -qam mine; git pull")
        await loop.ok("git pull --rebase -X theirs origin main")
    assert repo.user("git log --format=%s").split() == ["mine", "theirs", "one"]


async def test_ssh_checks_the_host_key(repo, ssh):
    (repo.home / ".ssh/known_hosts").write_text("")
    async with repo.open() as loop:
        assert "Host key verification failed" in await loop.fails("git fetch")


async def test_a_token_in_the_url_is_used_and_never_shown(repo, http):
    (repo.home / ".git-credentials").unlink()
    repo.user(f"git remote set-url origin {http.url.replace('://', f'://ada:{PASSWORD}@')}/r.git")
    async with repo.open() as loop:
        assert PASSWORD not in await loop.ok("git push -v origin main") + repr(repo.steps)
    assert repo.user("git rev-parse origin/main") == repo.user("git rev-parse main")


async def test_a_url_that_the_agent_chose_gets_credentials_only_after_a_yes(repo, http):
    with http_server(repo.root) as other:
        repo.store_password(other.url)
        async with repo.open() as loop:
            await loop.ok(
                f"git remote set-url origin {other.url}/r.git;"
                "git config --unset-all fuse.unconfirmedurl || true"
            )
            assert "no person approved" in await loop.fails("git push origin main")
            assert other.seen == []
            repo.ruling = Ruling(True, by_human=True)
            await loop.ok("git push origin main; git push origin main")
    assert [call.objection.verdict for _, call in repo.steps] == ["ask", "ask", "explain"]


async def test_a_redirect_to_another_server_is_not_followed(repo, http):
    with http_server(repo.root) as other:
        http.redirect = other.url
        async with repo.open() as loop:
            await loop.fails("git fetch")
        assert http.seen
        assert other.seen == []


async def test_no_program_from_the_repository_runs_outside(repo, http):
    repo.script("bin/git-credential-planted", "touch ~/ran")
    repo.environment["PATH"] = f"{repo.path}/bin:{repo.environment['PATH']}"
    repo.user(
        "git config credential.helper '!touch ~/ran'; git config --add credential.helper planted"
    )
    (repo.home / ".git-credentials").unlink()
    async with repo.open() as loop:
        assert "could not read Username" in await loop.fails("git fetch")
    assert not (repo.home / "ran").exists()


async def test_a_transfer_ends_with_its_command(repo):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        repo.user(f"git remote add origin ssh://127.0.0.1:{silent.getsockname()[1]}/r")
        async with repo.open() as loop:
            assert "Timed out" in await loop.fails("git fetch", timeout_seconds=1)
            # It would wait for the first.
            await loop.ok("git fetch .")


async def test_https_checks_the_certificate(repo):
    with http_server(repo.root, tls=True) as server:
        repo.user(f"git remote add origin {server.url}/r.git")
        repo.store_password(server.url)
        async with repo.open() as loop:
            assert "certificate" in await loop.fails("git push origin main")
            repo.user("git config --global http.sslCAInfo '~/../cert'")
            await loop.ok("git push origin main")
    assert repo.pushed() == ["main=one"]
