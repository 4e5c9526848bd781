"""What needs a running sandbox and its daemon's side."""

import subprocess

import anyio
import pytest

from tests.support.workspace import Project, put, until

pytestmark = pytest.mark.anyio


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    put(project.home / ".gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n")
    user(project, "git init -qb main; echo 1 >a; git add a; git commit -qm one")
    return project


def user(project, script):
    options = {"cwd": project.path, "env": project.environment, "text": True}
    return subprocess.check_output(["bash", "-ec", script], **options).strip()


async def test_a_symlink_on_the_way_to_hooks_cannot_be_replaced(project):
    user(project, "mkdir x real; ln -s ../real x/link; git config core.hooksPath x/link")
    async with project.open() as loop:
        for command in ("rm x/link", "ln -sfn /tmp x/link", "mv x y", "touch x/link/commit-msg"):
            await loop.fails(command)
        await loop.ok("touch x/other; ls x/link/")
    assert user(project, "readlink x/link; ls real") == "../real"


async def test_settings_in_a_write_root_are_protected_and_hidden_ones_stay_hidden(project):
    user(project, "git config --global include.path '~/notes/git'")
    async with project.open(permissions={"auto": {"write_roots": [str(project.home)]}}) as loop:
        await loop.fails("mkdir -p ~/notes; echo x >~/notes/git")
        await loop.fails("grep -q Ada ~/.gitconfig")


async def test_a_switch_on_either_side_crosses_in_the_middle_of_a_call(project):
    user(project, "git switch -qc topic; echo t >a; git commit -qam t; git switch -q main")
    script = (
        "git switch -q topic; touch ready; until [ -e go ]; do sleep 0.02; done;"
        "echo 1 >b; git add b; git commit -qam task"
    )
    async with project.open() as loop, anyio.create_task_group() as tasks:
        tasks.start_soon(loop.ok, script)
        await until((project.path / "ready").exists)
        assert user(project, "git branch --show-current; git diff HEAD") == "topic"
        user(project, "git switch -q main; touch go")
    assert user(project, "git show --name-only --format=%s main").split() == ["task", "b"]


async def test_a_stash_of_the_users_in_the_middle_of_a_call_does_not_revert_its_commit(project):
    script = "echo 2 >a; git commit -qam task; touch ready; until [ -e go ]; do sleep 0.02; done"
    async with project.open() as loop, anyio.create_task_group() as tasks:
        tasks.start_soon(loop.ok, script)
        await until((project.path / "ready").exists)
        user(project, "git stash -q; touch go")
    assert user(project, "git diff HEAD; cat a") == "2"


async def test_a_commit_crosses_as_soon_as_the_users_lock_is_gone(project):
    async with project.open() as loop:
        await loop.ok("true")
        user(project, "touch .git/index.lock")
        assert "index.lock exists" in await loop.ok("echo 2 >a; git commit -qam two")
        assert "the user's git is at work" in await loop.fails("git checkout -q HEAD~")
        user(project, "rm .git/index.lock")
        await until(lambda: user(project, "git log -1 --format=%s") == "two")
