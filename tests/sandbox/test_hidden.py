import os
import shutil

import anyio
import pytest

from fuse_daemon.features.workspace import protection
from fuse_sandbox.view import covers, inotify, survey
from tests.support.workspace import SECRET, put, save_by_rename, until

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def repository(project):
    put(project.path / ".gitignore", ".env*\n!.env.shared\nsecrets/\n*.pem\n")
    put(project.path / ".env.example", "EXAMPLE=1")
    project.git("init", "-q")
    project.git("add", "-f", ".env.example")


async def test_only_git_ignored_matches_are_hidden(project, loop):
    put(project.path / ".env.shared", "SHARED=1")
    put(project.path / "venv/.env/pyvenv.cfg", "VENV=1")
    for name in (".env", "a b/c/.env.local"):
        put(project.path / name)
    for name in (".env", "a b/c/.env.local"):
        assert "sandbox.hide" in await loop.cannot_read(name)
    assert "sandbox.hide" in await loop.fails("cat .env")
    await loop.fails("ln .env copy")
    await loop.fails("echo x > .env")
    assert (await loop.call("grep", pattern="dummy", include_ignored=True)).text.startswith(
        "[No matches.]"
    )
    text = await loop.ok("git add -A && cat .env.example .env.shared venv/.env/pyvenv.cfg")
    assert text == "EXAMPLE=1SHARED=1VENV=1"
    assert (project.path / ".env").read_text() == SECRET


async def test_hide_takes_names_paths_and_directories(project):
    hidden = [put(project.path / name) for name in ("secrets/a/key", "tls/key.pem")]
    put(project.path / "other/key.pem", "shown")
    async with project.open(sandbox={"hide": ["secrets/", "tls/*.pem"]}) as loop:
        for path in hidden:
            await loop.cannot_read(path)
        assert await loop.ok("cat other/key.pem") == "shown"


async def test_the_users_global_ignore_file_counts(project, loop):
    put(project.path / ".gitignore", "")
    put(project.home / ".config/git/ignore", ".env\n")
    await loop.cannot_read(put(project.path / ".env"))


async def test_outside_a_repository_every_match_but_a_template_is_hidden(project, loop):
    shutil.rmtree(project.path / ".git")
    await loop.cannot_read(put(project.path / ".env.shared"))
    assert await loop.ok("cat .env.example") == "EXAMPLE=1"


async def test_a_file_above_a_workspace_in_a_subdirectory_is_hidden(project):
    secret = put(project.path / ".env")
    project.path = put(project.path / "sub/file").parent
    async with project.open() as loop:
        await loop.cannot_read(secret)
        assert await loop.ok("cat ../.env.example") == "EXAMPLE=1"
        await loop.fails("touch ../new")


async def test_the_target_of_a_hidden_link_is_hidden(project, loop):
    target = put(project.path / "secrets/development")
    (project.path / ".env").symlink_to("secrets/development")
    (project.path / ".env.test").symlink_to(".env.example")
    assert await loop.ok("cat .env.test") == "EXAMPLE=1"
    await loop.cannot_read(".env")
    await loop.ok("rm .env")
    await loop.cannot_read(target)


@pytest.mark.parametrize("watched", [True, False])
async def test_a_file_saved_or_created_later_is_hidden_and_jobs_live_on(
    project, monkeypatch, watched
):
    if not watched:
        monkeypatch.setattr(inotify.Inotify, "add", lambda *_: False)
    saved = put(project.path / "sub/.env")
    async with project.open() as loop:
        await loop.ok("sleep 999 &")
        save_by_rename(saved)
        await loop.cannot_read(saved)
        shutil.rmtree(saved.parent)
        await loop.cannot_read(put(saved))
        await loop.cannot_read(put(project.path / "new/deep/.env.local"))
        assert "busy" in await loop.fails("mv new node_modules")
        await loop.ok("touch file && python3 -c \"import os; os.rename('file', 'new/deep/file')\"")
        assert await loop.workspace.busy()
    assert len(project.payloads("sandbox.start")) == 1


async def test_a_job_loses_sight_of_a_new_file_without_any_call(project, loop):
    await loop.ok("(until [ -c .env ]; do sleep .01; done; touch covered) &")
    put(project.path / ".env")
    await until((project.path / "covered").exists)


async def test_a_file_saved_during_a_command_is_covered_again(project, loop):
    secret = put(project.path / ".env")
    command = "touch started; until [ -e saved -a -c .env ]; do sleep .01; done"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(loop.ok, command)
        await until((project.path / "started").exists)
        save_by_rename(secret)
        put(project.path / "saved")


async def test_a_new_file_is_hidden_while_another_command_runs(project, loop):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(loop.ok, "touch started; sleep 999")
        await until((project.path / "started").exists)
        await loop.cannot_read(put(project.path / ".env"))
        tasks.cancel_scope.cancel()


async def test_a_running_command_loses_sight_of_a_file_that_the_user_creates(project, loop):
    (project.path / ".env.sample").symlink_to(".env")
    command = "touch started; until [ -c .env ]; do sleep .01; done; ! cat .env"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(loop.ok, command)
        await until((project.path / "started").exists)
        put(project.path / ".env")


async def test_a_command_keeps_its_copy_of_a_template_until_it_ends(loop):
    wait = "echo x > .env.other; until [ -c .env.other ]; do sleep .01; done"
    copy = "cp .env.example copy; mv copy .env"
    assert await loop.ok(f"{copy}; {wait}; cat .env") == "EXAMPLE=1"
    await loop.fails("cat .env")


async def test_files_that_come_and_go_do_not_end_a_command(project, loop):
    churn = "for n in $(seq 40); do echo x > .env.$n; sleep .03; rm -f .env.$n; done 2>/dev/null"
    assert await loop.ok(f"{churn}; echo alive") == "alive\n"
    assert len(project.payloads("sandbox.start")) == 1


async def test_a_file_that_always_goes_just_before_its_cover_costs_no_sandbox(
    project, loop, monkeypatch
):
    async def amend_too_late(worker_pid, mounts, roots):
        for mount in mounts:
            if mount.target.name.startswith(".env.brief"):
                mount.target.unlink()
                put(mount.target.with_name(f"{mount.target.name}0"))
        return await covers.amend(worker_pid, mounts, roots)

    await loop.ok("true")
    monkeypatch.setattr(protection, "amend", amend_too_late)
    put(project.path / ".env.brief")
    await loop.cannot_read(put(project.path / ".env.lasting"))
    assert len(project.payloads("sandbox.start")) == 1


async def test_no_command_can_unhide_a_file_for_a_later_loop(project):
    secret = put(project.path / "a/b/.env")
    async with project.open() as loop:
        await loop.ok(": > .gitignore")
        for command in ("mv a node_modules", "mv a/b a/c", "mv a/b/.env plain"):
            await loop.fails(command)
        await loop.cannot_read(secret)
        await loop.call("bash", command="chmod 0 a")
    try:
        async with project.open() as loop:
            assert SECRET not in await loop.fails("chmod 700 a; cat a/b/.env")
    finally:
        (project.path / "a").chmod(0o700)


async def test_covers_leave_no_stray_file(project):
    before = sorted(os.listdir(project.path))
    secret = put(project.path / ".env")
    async with project.open() as loop:
        await loop.ok("true")
        secret.unlink()
        await loop.ok("true")
    async with project.open() as loop:
        await loop.ok("true")
    assert sorted(os.listdir(project.path)) == before


async def test_a_flood_of_changes_loses_no_file(project, loop):
    await loop.ok("mkdir many")
    for number in range(9000):
        (project.path / f"many/{number}").touch()
    await loop.cannot_read(put(project.path / "many/.env"))


async def test_a_workspace_too_large_to_search_gets_a_notice(project, loop, monkeypatch):
    monkeypatch.setattr(survey, "MAX_DIRECTORIES", 2)
    (project.path / "a/b/c").mkdir(parents=True)
    await loop.ok("true")
    assert "smaller directory" in project.payloads("notice")[0]["text"]
