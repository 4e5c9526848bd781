"""The user, other loops and crashes."""

import copy
import subprocess
import sys

import pytest

from fuse_sandbox.git import guard
from fuse_sandbox.git.guard import GitGuard
from tests.support.harness import wait_for


def crash(repo):
    """Drops the guard's locks and nothing else, as the death of the daemon does."""
    repo.guard._release(keep=True)
    repo.guard = None


def test_an_editor_refreshing_the_index_does_not_undo_a_commit(repo):
    repo.unsynced("echo 2 >a; git commit -qam two")
    repo.user("touch -d yesterday src/b; git status")
    repo.sync()
    assert repo.user("git status --porcelain; git log -1 --format=%s") == "two"


def test_what_both_sides_staged_is_kept(repo):
    repo.unsynced("echo 2 >a; git add a")
    repo.user("echo new >n; git add n; git rm -q src/b")
    repo.sync()
    staged = "git diff --cached --name-status --no-renames"
    assert repo.user(staged) == repo.agent(staged) == "M\ta\nA\tn\nD\tsrc/b"


def test_when_both_commit_to_a_branch_neither_commit_is_lost(repo):
    repo.unsynced("git commit -qm agent --allow-empty")
    repo.user("git commit -qm user --allow-empty")
    repo.sync()
    assert repo.user("git branch --format='%(subject)'").split() == ["agent", "user"]
    assert repo.agent("git log -1 --format=%s") == "user"
    assert "fuse-conflict-" in repo.notes[0]


def test_the_user_may_collect_garbage_during_a_call(repo):
    repo.open()
    repo.user("git gc -q --prune=now")
    repo.unsynced("git commit -qm two --allow-empty")
    repo.sync()
    assert repo.user("git log --format=%s").split() == ["two", "one"]


def test_a_lock_of_the_users_git_delays_the_sync(repo):
    (lock := repo.top / ".git/refs/heads/main.lock").touch()
    repo.agent("git commit -qm two --allow-empty")
    assert "main.lock exists" in repo.notes[0]
    lock.unlink()
    repo.sync()
    assert repo.user("git log -1 --format=%s") == "two"


FEATURE = "echo 1 >feature; git add feature; git commit -qm feature"


def test_a_commit_of_the_users_that_waits_in_its_editor_keeps_branch_and_index(repo):
    repo.script(repo.home / "editor", 'touch ~/open; read -r _ <~/close; echo notes >"$1"')
    repo.user("mkfifo ~/close; echo 2 >a")
    env = repo.env | {"GIT_EDITOR": str(repo.home / "editor")}
    with subprocess.Popen(["git", "commit", "-q", "a"], cwd=repo.top, env=env) as commit:
        wait_for((repo.home / "open").exists)
        repo.agent(FEATURE)
        assert repo.user("git log --format=%s; echo >~/close") == "one"
    assert commit.returncode == 0
    repo.sync()
    assert repo.user("git show --format=%s --name-status; git status -s").split() == [
        *("notes", "M", "a", "??", "feature")
    ]
    assert repo.user("git branch --list 'fuse-conflict-*' --format='%(subject)'") == "feature"


@pytest.mark.parametrize("lock", ["index", "refs/heads/main"])
def test_a_commit_that_cannot_cross_by_the_end_is_visible_and_crosses_later(
    repo, lock, monkeypatch
):
    monkeypatch.setattr(guard, "CLOSING_SECONDS", 0)
    repo.open()
    repo.user(f"touch .git/{lock}.lock")
    repo.agent(FEATURE)
    repo.close()
    assert repo.user("git log --format=%s; git ls-files").split() == ["one", "a", "src/b"]
    assert repo.user("git branch --list 'fuse-*' --format='%(refname:short)'") in repo.notes[-1]
    repo.user(f"rm .git/{lock}.lock")
    repo.sync()
    assert repo.user("git log -1 --format=%s; git status -s") == "feature"
    assert "earlier task" in repo.notes[-1]


def test_half_a_commit_of_the_users_does_not_enter_the_sandbox(repo):
    repo.open()
    repo.user("echo 2 >a; cp .git/index old; git commit -qam two; mv .git/index .git/index.lock")
    repo.user("mv old .git/index")
    assert repo.agent("git log --format=%s") == "one"
    repo.user("mv .git/index.lock .git/index")
    assert repo.agent("git log -1 --format=%s; git status -s") == "two"


def test_a_commit_that_was_killed_in_the_sandbox_crosses_whole(repo):
    repo.script(".git/hooks/reference-transaction", '[ "$1" != committed ] || kill -9 $PPID')
    repo.unsynced("echo 2 >a; git commit -qam two; exit", code=137)
    repo.sync(quiet=False)
    assert repo.user("git log --format=%s") == "one"
    repo.sync()
    assert repo.user("git log -1 --format=%s; git status -s") == "two"


DIES = """
import os, sys
from pathlib import Path
from fuse_sandbox.git import folder
from fuse_sandbox.git.guard import GitGuard
guard = GitGuard(Path.cwd(), Path("../state"), os.environ)
print(guard.home, flush=True)
input()
step, name = sys.argv[1:]
original = getattr(folder.Lock, step)
def dying(lock, *arguments):
    if lock._name == name and "/.git" in os.readlink(f"/proc/self/fd/{lock._parent}"):
        os.kill(os.getpid(), 9)
    return original(lock, *arguments)
setattr(folder.Lock, step, dying)
guard.sync()
"""


@pytest.mark.parametrize(
    ("step", "name", "log"),
    [("fill", "index", "one"), ("rename", "index", "feature"), ("rename", "main", "feature")],
)
def test_a_kill_at_any_step_moves_branch_and_index_together(repo, step, name, log):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    argv = [sys.executable, "-c", DIES, step, name]
    with subprocess.Popen(argv, cwd=repo.top, env=repo.env, **pipes) as daemon:
        mirror = f"{daemon.stdout.readline().strip()}/1/git"
        objects = f"GIT_ALTERNATE_OBJECT_DIRECTORIES={repo.top}/.git/objects"
        repo.user(f"export GIT_DIR={mirror} {objects}; {FEATURE}")
        daemon.communicate("\n")
    assert daemon.returncode == -9
    wait_for(lambda: not list((repo.top / ".git").rglob("*.lock")))
    assert repo.user("git log -1 --format=%s; git diff --cached --name-only") == log
    assert repo.agent("git log -1 --format=%s; git status -s") == "feature"


def test_two_loops_share_a_repository(repo):
    other = copy.copy(repo)
    for number, loop in enumerate((repo, other, repo, other)):
        loop.agent(f"echo {number} >f{number}; git add .; git commit -qm {number}")
    other.close()
    assert repo.user("git log --format=%s; git status --porcelain").split() == [*"3210", "one"]
    assert repo.notes == []


def test_a_crash_loses_no_ref(repo):
    repo.user("git branch kept")
    repo.unsynced("git switch -qc new; echo 2 >a; git commit -qam two; git gc -q --prune=now")
    crash(repo)
    assert repo.user("git branch --format='%(refname:short)'").split() == ["kept", "main"]
    repo.open()
    assert repo.user("git log --format=%s new; git status -sb").split() == [
        "two",
        "one",
        "##",
        "new",
    ]
    assert len(list((repo.root / "state").iterdir())) == 1


def test_a_repository_made_just_before_a_crash_is_disarmed_at_the_next_start(empty):
    empty.unsynced("git init -q; git config core.fsmonitor 'touch ran'")
    crash(empty)
    GitGuard(empty.workspace, empty.root / "state", empty.env).close()
    assert empty.user("git status --porcelain; ls") == ""


def test_a_record_that_a_power_cut_emptied_does_not_stop_the_next_start(repo):
    record = repo.open().home / "guard.json"
    crash(repo)
    record.write_text("")
    assert repo.agent("git log --format=%s") == "one"


def test_a_worktree_that_the_user_adds_meanwhile_is_left_alone(repo):
    repo.open()
    repo.user("git worktree add -q trees/x")
    assert repo.agent("git -C trees/x branch --show-current") == "x"
    assert repo.notes == []
