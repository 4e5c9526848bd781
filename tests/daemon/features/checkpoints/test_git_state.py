import pytest
from msgspec.structs import replace

SETUP = """
git switch -qc topic; echo topic >a; git commit -qam topic; git switch -q main
echo main >a; git commit -qam main; git tag -a v1 -m v1; git branch old/branch
for n in 1 2; do echo $n >>src/b; git stash -q; done; git pack-refs --all
echo staged >staged; git add staged; echo unstaged >>staged; echo soon >soon; git add -N soon
"""
WORK = {
    "commits": ["git add -A; git commit -qm x", "git commit -q --amend -m y; git tag v2"],
    "branches": [
        "git switch -qc new",
        "git branch -qD topic old/branch; git branch old; git tag -d v1",
    ],
    "reset": ["git reset -q --hard HEAD~; git checkout -q --detach topic; git clean -qfd"],
    "stash": ["git stash drop -q stash@{1}", "git reset -q; git stash -qu", "git stash clear"],
    "merge": ["git reset -q --hard; ! git merge topic"],
    "rebase": ["git reset -q --hard; ! git rebase topic"],
}


@pytest.mark.parametrize("work", WORK)
def test_undo_brings_back_all_of_gits_state_and_can_be_undone(project, work):
    project.init().user(SETUP)
    before = project.everything()
    project.request(*WORK[work])
    after = project.everything()
    project.undo()
    assert project.everything() == before
    project.undo()
    assert project.everything() == after
    project.user("git fsck --no-dangling")


@pytest.mark.parametrize(
    "setup",
    [
        "git init -q --object-format=sha256; echo 1 >a; git add a; git commit -qm one",
        "git init -q; echo 1 >a; git add a; git update-index --split-index",
        "git init -q ../main; cd ../main; echo 1 >a; git add a; git commit -qm one;"
        " git worktree add -q ../project",
    ],
    ids=["sha256", "unborn-split-index", "work-tree"],
)
def test_each_kind_of_repository(project, setup):
    project.user(setup)
    state = "git for-each-ref refs/heads; git ls-files --stage; git status --porcelain; cat a"
    before = project.user(state)
    project.request("echo 2 >a; git commit -qam two")
    assert [commit.subject for commit in project.changes().commits] == ["two"]
    project.undo()
    assert project.user(state) == before


def test_a_subfolder_covers_its_own_files_and_the_repository_above(project):
    project.init().manager = replace(project.manager, workspace=project.top / "src")
    before = project.everything()
    project.request("echo 2 >src/b; git commit -qam two")
    assert project.undo() == {"b": "revert"}
    assert project.everything() == before


def test_a_branch_that_the_user_has_moved_stays_with_its_index(project):
    project.init().request("git switch -qc new; echo 2 >a; git commit -qam agent; git tag t")
    project.user("echo 2 >src/b; git commit -qam mine; echo 3 >src/b; git stash -q")
    plan = project.undo()
    assert (plan["a"], plan["branch new"]) == ("revert", "moved since")
    state = "git log --format=%s; git status --porcelain; git tag; git stash list | wc -l"
    assert project.user(state).splitlines() == ["mine", "agent", "one", " M a", "1"]


def test_a_stash_stays_if_its_changes_cannot_go_back_to_their_file(project):
    project.init().user("echo precious >a")
    project.request("git stash -q")
    project.user("echo later >a")
    assert project.undo()["a"] == "edited since"
    assert project.user("git show stash:a") == "precious"


def test_what_an_undo_drops_outlasts_gits_gc_where_the_plan_says(project):
    project.init()
    with project.running() as request, request.calling():
        project.user("""
            for n in 1 2; do echo stashed $n >a; git stash -q; done
            git switch -qc mine; echo committed >a; git commit -qam mine; git switch -q main
            git tag -a v1 -m tagged; echo staged >a; git add a; echo unstaged >a
        """)
    project.undo()
    assert project.user("git stash list; git tag; git branch --list mine; git status -s") == ""
    project.user("git reflog expire --expire=now --all; git gc -q --prune=now; git fsck")
    kept = project.user("git for-each-ref --format='%(refname)' refs/fuse/dropped").split()
    *commits, tag = kept
    contents = sorted(project.user(f"git show {ref}:a") for ref in commits)
    assert contents == ["committed", "staged", "stashed 1", "stashed 2"]
    assert "tagged" in project.user(f"git cat-file tag {tag}")
    [line] = (line for line in project.plan["lines"] if line.startswith("keep"))
    assert all(ref in line or "staged-" in ref for ref in kept)
    project.undo()
    assert project.user("git show stash:a :a mine:a").split("\n") == [
        "stashed 2",
        "staged",
        "committed",
    ]


def test_another_work_trees_branch_is_not_the_requests(project):
    project.init().user("git worktree add -q ../other")
    project.request("touch new; git -C ../other commit -qm theirs --allow-empty")
    project.undo()
    assert (project.plan["git"], project.user("git log -1 --format=%s other")) == ([], "theirs")


def test_another_work_trees_stash_is_not_the_requests(project):
    project.init().user("git worktree add -q ../other; echo theirs >../other/a")
    project.request("echo 2 >a; git stash -q; git -C ../other stash -q")
    assert project.undo()["the stash"] == "made in another work tree"
    assert project.user("git stash list | wc -l; git show stash:a").split() == ["1", "theirs"]


def test_the_repositorys_config_and_hooks_run_nothing(project):
    project.init()
    project.script(".git/hooks/reference-transaction", f"touch {project.top}/ran")
    project.request(f"""
        echo 2 >a; git -c core.hooksPath=/dev/null commit -qam two
        echo '* filter=x' >.gitattributes
        for key in core.fsmonitor filter.x.clean; do git config $key 'touch {project.top}/ran'; done
    """)
    project.changes()
    project.undo()
    assert project.outcome["whole"]
    assert "ran" not in project.files()


def test_what_git_has_is_not_copied_and_survives_its_gc(project):
    project.init().user(r"""
        for name in deleted dropped kept; do echo "text of $name" >$name; done
        echo '*.txt text' >.gitattributes; printf 'dos\r\n' >dos.txt; git add .; git commit -qm two
    """)
    before = project.files()
    project.request("true")
    assert b"text of" not in project.stored()
    project.request("rm deleted dos.txt")
    project.user("""
        git rm -q --cached deleted dropped dos.txt; git commit -q --amend -m two
        git reflog expire --expire=now --all; git gc -q --prune=now
    """)
    project.request("rm dropped")
    assert b"text of kept" not in project.stored()
    project.rewind(1)
    assert project.files() == before


def test_what_gits_gc_has_dropped_is_named(project):
    project.init().user("git switch -qc topic; git commit -qm x --allow-empty; git switch -q main")
    project.request("git branch -qD topic; touch new")
    project.user("git reflog expire --expire=now --all; git gc -q --prune=now")
    assert "git gc" in project.undo()["branch topic"]
    assert not project.outcome["whole"]
    assert "new" not in project.files()
