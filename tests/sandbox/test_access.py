"""Folders and ports that are granted to a live sandbox. The test plays the person."""

import socket

import anyio
import pytest

from fuse_daemon.engine.tool import Ruling
from fuse_daemon.features.workspace import port_offers, protection
from tests.support.workspace import SECRET, free_port, put, until, web_server

pytestmark = pytest.mark.anyio
JOB = "touch /tmp/kept; sleep 999 >/dev/null 2>&1 & echo $! >/tmp/job"
JOB_LIVES = "test -e /tmp/kept && kill -0 $(cat /tmp/job)"


async def grant(loop, **wanted):
    result = await loop.call("request_access", approved=True, reason="needed", **wanted)
    assert not result.is_error, result.text
    return result.text


async def visit(port):
    async with await anyio.connect_tcp("127.0.0.1", port) as visitor:
        await visitor.send(b"GET /page HTTP/1.0\r\n\r\n")
        return b"".join([chunk async for chunk in visitor])


async def test_a_folder_opens_for_reading_then_writing_and_jobs_live_on(project, loop):
    notes, secret = put(project.home / "lib/notes", "text"), put(project.home / "lib/deep/.env")
    await loop.ok(JOB)
    assert "request_access" in await loop.fails(f"cat {notes}")
    refused = await loop.call("request_access", reason="needed", read="~/lib")
    assert (refused.is_error, project.payloads("access.grant")) == (True, [])

    await grant(loop, read="~/lib")
    assert await loop.ok(f"cat {notes}") == "text"
    assert "request_access" in await loop.fails(f"echo more >> {notes}")
    await loop.cannot_read(secret)

    await grant(loop, write=["~/lib", "~/new/out"], read=str(put(project.root / "single", "one")))
    assert await loop.ok(f"echo more >> {notes}; touch ~/new/out/a; cat ../single") == "one"
    await loop.fails("mv ~/lib/deep ~/lib/moved")
    await loop.cannot_read(secret)
    await loop.cannot_read(put(project.home / "lib/.env.later"))
    await loop.ok(JOB_LIVES)
    assert notes.read_text() == "textmore\n"
    assert (project.home / "new/out/a").exists()


async def test_a_folder_around_the_workspace_leaves_its_protections_in_place(project):
    project.path = put(project.home / "work/apps/one/.gitignore", ".env*\n").parent
    project.git("init", "-q")
    hidden, beside = put(project.path / ".env"), put(project.home / "work/two/.env")
    async with project.open() as loop:
        read_later = "until [ -e go ]; do sleep .01; done; cat .env* ../../two/.env; touch done"
        await loop.ok(f"{JOB}; ({read_later}) >seen 2>&1 &")
        await grant(loop, write="~/work")
        put(project.path / ".env.later")
        await loop.ok(f"{JOB_LIVES} && touch go ~/work/two/new && git status -s")
        await until((project.path / "done").exists)
        for path in (hidden, beside):
            await loop.cannot_read(path)
        await loop.fails("echo x > .git/hooks/pre-commit")
        await loop.fails("mv ~/work/apps ~/work/other")
    assert SECRET not in (project.path / "seen").read_text()
    assert (project.home / "work/two/new").exists()


async def test_the_repository_above_the_workspace_can_become_writable(project):
    top = put(project.path / "README", "one").parent
    put(top / "src/app")
    for command in ("init -qb main", "add -A", "commit -qm one", "switch -qc topic"):
        project.git(*command.split())
    put(top / "README", "two")
    for command in ("commit -qam two", "switch -q main"):
        project.git(*command.split())
    project.path = top / "src"
    async with project.open() as loop:
        await loop.ok(JOB)
        await grant(loop, write="..")
        await loop.ok(f"{JOB_LIVES} && touch ../new")
        await loop.fails("echo x > ../.git/hooks/pre-commit")
        await loop.ok("git switch -q topic")
    assert (top / "README").read_text() == "two"


async def test_a_granted_folder_that_was_deleted_opens_again_with_no_new_yes(project, loop):
    await loop.ok("true")
    await grant(loop, write="~/out")
    (project.home / "out").rmdir()
    await loop.ok("true")
    assert not (await loop.call("request_access", reason="again", write="~/out")).is_error
    await loop.ok("touch ~/out/a")
    assert (project.home / "out/a").exists()
    assert len(project.payloads("access.grant")) == 1


async def test_a_link_that_a_job_plants_cannot_move_the_mount(project, loop):
    put(project.home / "lib/notes", "text")
    await loop.ok(f"mkdir bait; ln -s $PWD/bait ~/lib; {JOB}")
    assert "Background jobs ended" in await grant(loop, read="~/lib")
    assert await loop.ok("cat ~/lib/notes; ls bait") == "text"


async def test_hooks_of_the_users_git_stay_read_only_in_a_granted_folder(project, loop):
    hook = put(project.home / "tools/hooks/pre-commit", "true")
    put(project.home / ".gitconfig", f"[core]\nhooksPath = {hook.parent}\n")
    await loop.ok("true")
    assert "restarted" in await grant(loop, write="~/tools")
    await loop.fails(f"touch ~/tools/new && echo false > {hook}")
    assert (hook.read_text(), (project.home / "tools/new").exists()) == ("true", True)


async def test_a_port_opens_either_way_and_outlasts_a_restart(project, loop, monkeypatch):
    async def yes(*_, **__):
        return Ruling(True)

    async def cannot(*_):
        return False

    project.review, port = yes, free_port()
    serve = f"echo served > page; python3 -m http.server {port} >/dev/null 2>&1 &"
    serve += f" until curl -sf localhost:{port}; do sleep .05; done"
    with web_server({"/": b"hello"}) as site:
        await loop.ok(serve)
        assert "request_access" in await loop.fails(f"curl -sS localhost:{site.port}")
        taken = await loop.call("request_access", approved=True, reason="a", publish_port=site.port)
        assert "already in use" in taken.text
        await grant(loop, host_port=site.port, publish_port=str(port))
        assert await loop.ok(f"curl -sS localhost:{site.port}") == "hello"
        assert (await visit(port)).endswith(b"served\n")

        monkeypatch.setattr(protection, "attach", cannot)
        await grant(loop, write="~/lib")
        await loop.ok(f"{serve}; curl -fsS localhost:{site.port}")
        assert (await visit(port)).endswith(b"served\n")


async def test_only_a_lasting_server_is_offered_and_once(project, monkeypatch):
    async def person(*_):
        await answered.wait()
        return Ruling(True, by_human=True)

    def listen(port, then):
        code = f"import socket, time; s = socket.create_server(('127.0.0.1', {port})); {then}"
        return f'python3 -c "{code}"'

    monkeypatch.setattr(port_offers, "POLL_SECONDS", 0.02)
    project.review, answered, port = person, anyio.Event(), free_port()
    project.attended = True
    async with project.open() as loop:
        await loop.ok(listen(0, "time.sleep(0.5)"))
        await loop.ok(listen(port, "time.sleep(999)") + " &")
        await until(lambda: project.asked)
        await loop.ok("true")
        answered.set()
        await until(lambda: project.payloads("access.grant"))
        socket.create_connection(("127.0.0.1", port)).close()
        assert f"http://localhost:{port}" in await loop.ok("sleep 0.3")
    assert [(tool, args["publish_port"]) for tool, args, _ in project.asked] == [
        ("request_access", [port])
    ]
