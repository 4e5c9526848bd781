"""Everyday git works inside, and the user's git sees the result."""

import os
from contextlib import suppress

from fuse_sandbox.git import guard
from tests.support.harness import wait_for


def test_commit_is_made_as_the_user_and_runs_hooks(repo):
    repo.script(".git/hooks/commit-msg", 'echo hooked >>"$1"')
    repo.agent("echo 2 >a; git add a; git commit -qm two")
    assert repo.user("git log -1 --format='%an %ae %B'") == "Ada ada@example.com two\nhooked"
    assert repo.user("git status --porcelain; git fsck 2>&1") == ""
    assert "commit: two" in repo.user("git reflog -1 main")
    assert repo.notes == []


def test_branches_and_tags_are_made_renamed_and_deleted_though_packed(repo):
    repo.user("git branch old; git branch x; git tag -am v1 v1; git tag -am v2 v2; git gc -q")
    repo.agent(
        "git branch -qD old x; git branch x/y; git tag -d v1; git switch -qc a; git branch -m b"
    )
    assert repo.user("git for-each-ref --format='%(refname:short)'").split() == [
        "b",
        "main",
        "x/y",
        "v2",
    ]
    assert repo.user("git branch --show-current; git fsck --no-dangling 2>&1") == "b"
    assert repo.user("git rev-parse 'v2^{}'") == repo.user("git rev-parse main")
    assert repo.notes == []


def test_remotes_and_upstreams_are_saved(repo):
    repo.agent(
        "git remote add origin git@example.com:a/b.git;"
        "git update-ref refs/remotes/origin/main HEAD; git branch -qu origin/main"
    )
    assert repo.user("git remote get-url origin") == "git@example.com:a/b.git"
    assert repo.user("git rev-parse --abbrev-ref @{u}") == "origin/main"
    repo.agent("git remote remove origin")
    assert repo.user("git remote; git branch -r") == ""
    [note] = repo.notes
    assert "git@example.com:a/b.git" in note


def test_stashes_pass_both_ways(repo):
    repo.user("echo user >a; git stash -qm user")
    repo.agent("echo agent >a; git stash -qm agent")
    assert repo.user("git stash list --format=%s").splitlines() == [
        "On main: agent",
        "On main: user",
    ]
    repo.agent("git stash drop -q; git stash pop -q")
    assert repo.user("git stash list; cat a") == "user"


DIVERGE = (
    "git switch -qc topic; echo t >a; git commit -qam t; echo c >c; git add c;"
    "git commit -qm c; git switch -q main; echo m >a; git commit -qam m; git switch -q topic"
)
RESOLVE = "echo both >a; git add a; git rebase --continue"


def test_the_user_finishes_a_rebase_that_the_agent_began(repo):
    repo.user(DIVERGE)
    repo.agent("git rebase main", code=1)
    assert repo.notes == []
    repo.user(RESOLVE)
    assert repo.agent("git log --format=%s; git status -sb").split() == [
        "c",
        "t",
        "m",
        "one",
        "##",
        "topic",
    ]


def test_the_agent_finishes_a_rebase_that_the_user_began(repo):
    repo.user(f"{DIVERGE}; git rebase main || true")
    repo.agent(RESOLVE)
    assert repo.user("git log --format=%s topic").split() == ["c", "t", "m", "one"]
    assert not (repo.top / ".git/rebase-merge").exists()


def test_merge_and_cherry_pick_conflicts_reach_the_user(repo):
    repo.user(DIVERGE)
    repo.agent("git merge main", code=1)
    repo.user("git merge --abort; git switch -q main")
    repo.agent("git cherry-pick topic~ topic", code=1)
    repo.user("echo both >a; git add a; git cherry-pick --continue")
    assert repo.user("git log --format=%s").split() == ["c", "t", "m", "one"]
    assert repo.notes == []


def test_a_linked_worktree(repo):
    repo.user("git worktree add -q ../linked -b side")
    repo.script(".git/hooks/commit-msg", 'echo hooked >>"$1"')
    repo.workspace = repo.root / "linked"
    repo.agent(
        "echo 2 >a; git commit -qam two; echo 3 >a; git stash -q;"
        "git remote add o https://example.com/r"
    )
    assert (
        repo.user("git log -1 --format=%B side; git branch --show-current; git remote")
        == "two\nhooked\n\nmain\no"
    )
    assert repo.user("git status --porcelain; git stash pop -q; cat a", repo.workspace) == "3"
    repo.agent("echo 'gitdir: elsewhere' >.git", code=1)


def test_a_branch_that_another_work_tree_has_checked_out_is_left_alone(repo):
    repo.user("git worktree add -q ../linked -b side; git branch free")
    assert "linked" in repo.agent("git switch side", code=128)
    repo.close()
    repo.workspace = repo.root / "linked"
    assert str(repo.top) in repo.agent("git switch main", code=128)
    repo.user("git switch -q free")
    repo.agent("git branch -D free", code=1)
    repo.agent("git switch -q main; git gc -q; git fsck; git log --all --oneline")
    assert repo.user("git branch --show-current", repo.workspace) == "main"


def test_a_subdirectory_commits_without_losing_the_rest(repo):
    repo.workspace = repo.top / "src"
    repo.agent("echo 2 >b; git commit -qam two")
    assert repo.user("git show --name-status --format=") == "M\tsrc/b"
    repo.agent("echo 2 >../a", code=1)


def test_a_repository_at_home_is_not_opened_to_a_folder_below(empty):
    empty.user("git init -q; mkdir work", empty.home)
    empty.workspace = empty.home / "work"
    assert empty.open().read_roots == ()
    assert empty.guard.mirrors == []


def test_a_submodule(repo):
    repo.user(
        "git clone -q . ../lib;"
        "git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm lib"
    )
    repo.agent("cd lib; echo 2 >a; git commit -qam inner; cd ..; git commit -qam outer")
    assert repo.user("git status --porcelain; git -C lib log -1 --format=%s") == "inner"
    repo.close()
    repo.workspace = repo.top / "lib"
    assert repo.agent("git log -1 --format=%s") == "inner"


def test_repositories_past_the_limit_get_one_note(repo, monkeypatch):
    monkeypatch.setattr(guard, "MAX_MIRRORS", 2)
    repo.user("for name in p q r s; do git init -q $name; done")
    assert repo.agent("ls */.git/HEAD") == "p/.git/HEAD"
    [note] = repo.notes
    assert f"{repo.top}/q/.git and 2 more" in note
    assert "only 2 repositories" in note


def test_git_init_makes_a_repository_that_stays_usable(empty):
    empty.agent("git init -q; echo 1 >a; git add a; git commit -qm one")
    empty.agent("echo 2 >a; git commit -qam two")
    assert empty.user("git log --format=%s; git status --porcelain").split() == ["two", "one"]
    assert empty.notes == []


def test_sha256_and_a_split_index(empty):
    empty.user(
        "git init -q --object-format=sha256; echo 1 >a; git add a; git update-index --split-index"
    )
    empty.agent("echo 1 >b; git add b; git commit -qm one")
    assert empty.user("git status --porcelain; git ls-tree --name-only HEAD").split() == ["a", "b"]


def test_global_ignores_and_conditional_identity_apply(repo):
    repo.user(
        "mkdir -p ~/.config/git; echo '*.swp' >~/.config/git/ignore;"
        "git config -f ~/work user.email ada@work.example;"
        f"git config --global 'includeIf.gitdir:{repo.top}/.path' '~/work'"
    )
    assert (
        repo.agent("touch x.swp; git status --porcelain; git config user.email")
        == "ada@work.example"
    )


def test_it_falls_idle_and_wakes_at_a_change_on_either_side(repo):
    for change in (repo.user, repo.unsynced):
        wait_for(lambda: repo.sync() or repo.guard.idle())
        change(f"git branch deep/er/{change.__name__}")
        assert not repo.guard.idle()


def descriptors():
    """With what each holds, as a number is used again."""
    found = set()
    for number in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):
            found.add((number, os.readlink(f"/proc/self/fd/{number}")))
    return found


def test_closing_leaves_no_file_or_descriptor(repo):
    repo.agent("true")
    repo.close()
    before = descriptors()
    repo.agent("mkdir .git/x; touch .git/x/y; chmod 0 .git/x")
    repo.close()
    # What an earlier test left may close meanwhile, and in a count that would hide a leak.
    assert descriptors() - before == set()
    assert list((repo.root / "state").iterdir()) == []


def test_a_branch_and_a_folder_of_branches_take_turns_with_one_name(repo):
    for side in (repo.agent, repo.user):
        for old, new in (("main", "x"), ("x", "x/y"), ("x/y", "x"), ("x", "main")):
            side(f"git branch -m {old} {new}")
            look = "git branch; git reflog --format=%gs $(git branch --show-current)"
            assert repo.agent(look) == repo.user(look)
    assert repo.notes == []


def test_git_init_in_a_repository_changes_nothing(repo):
    assert repo.agent("git init -q; git log --format=%s") == "one"
    assert repo.notes == []


def test_global_hooks_run(repo):
    repo.script(repo.home / "hooks/commit-msg", 'echo hooked >>"$1"')
    repo.user("git config --global core.hooksPath '~/hooks'")
    assert "hooked" in repo.agent("git commit -qm two --allow-empty; git log -1")
