"""Where part of the work tree is read-only, a git command is done whole or changes nothing."""

import shutil

import pytest

from tests.support.git_project import GitProject

HISTORY = """
mkdir -p src/empty docs; echo 1 >docs/d; echo 1 >src/util; echo 1 >src/gone
echo '*.log' >.gitignore; git add .; git commit -qm more
git switch -qc inner; echo inner >src/b; git commit -qam inner
git switch -qc topic main; echo t >a; echo t >src/b; mkdir src/new; echo t >src/new/n
git rm -q src/gone; git add .; git commit -qm topic; git format-patch -1 --stdout >src/patch.log
git switch -q main; echo 2 >docs/d; echo 2 >src/util; git commit -qam second
echo s >a; echo s >src/b; git stash -q; echo mine >src/untracked
"""
DIRTY = "echo dirty >a; echo dirty >src/b; git add src/b; echo dirtier >src/b; rm src/gone; touch u"
STATE = (
    "git for-each-ref; git status -sb --ignored; git ls-files -s; git reflog --all; ls .git;"
    "find . -name .git -prune -o -printf '%p %m\\n' -type f -exec cat {} + | sort"
)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    project = GitProject(tmp_path_factory.mktemp("template")).init()
    project.user(HISTORY)
    return project.top


@pytest.fixture
def sub(empty, template):
    shutil.copytree(template, empty.top, dirs_exist_ok=True)
    empty.workspace = empty.top / "src"
    return empty


@pytest.mark.parametrize(
    ("before", "commands"),
    [
        (
            "true",
            [
                "git switch topic",
                "/usr/bin/git -C . checkout -q --detach topic 2>&1 | cat; exit ${PIPESTATUS[0]}",
                "git -c alias.go='!git switch' go topic",
                "git merge topic",
                "git rebase topic",
                "git cherry-pick topic",
                "git revert HEAD",
                "git stash pop",
                "git am patch.log",
                "git rm -r ../docs util",
                "git mv util ../util",
            ],
        ),
        (
            DIRTY,
            [
                "git stash",
                "git stash -a",
                "git reset --hard",
                "git checkout -f topic",
                "git restore :/",
                "git clean -qfd :/",
            ],
        ),
    ],
    ids=["clean", "dirty"],
)
def test_a_command_that_reaches_outside_the_workspace_changes_nothing(sub, before, commands):
    sub.user(before)
    state = sub.user(STATE)
    output = sub.agent("\n".join(f"if ({command}); then exit 1; fi" for command in commands))
    assert output.count(f"start fuse in {sub.top}") == len(commands), output
    assert sub.user(STATE) == state


@pytest.mark.parametrize("command", ["am", "-C .. apply --index", "-C .. apply", "-C .. apply -3"])
def test_a_patch_that_makes_a_folder_outside_the_workspace_changes_nothing(sub, command):
    sub.user(
        "git switch -qc adds; mkdir new; echo n >new/n; echo n >src/util; git add new src/util;"
        "git commit -qm adds; git format-patch -1 --stdout >src/adds.log; git switch -q main"
    )
    state = sub.user(STATE)
    assert f"start fuse in {sub.top}" in sub.agent(f"git {command} <adds.log", code=1)
    assert sub.user(STATE) == state


def test_a_patch_that_stays_in_the_workspace_is_applied(sub):
    sub.agent("git diff main inner b | git apply; git diff >p.log; git -C .. apply -R src/p.log")
    sub.agent("git status; git apply --index p.log; git -C .. apply --stat src/patch.log")
    assert sub.user("git diff --cached --name-only; cat src/b").split() == ["src/b", "inner"]


def test_the_commit_after_a_refused_switch_holds_its_own_change_alone(sub):
    sub.agent("git switch -q topic || true; echo mine >util; git commit -qam mine")
    assert sub.user("git branch --show-current; git show --name-only --format=") == "main\nsrc/util"


def test_what_stays_in_the_workspace_is_done(sub):
    sub.user("echo dirty >a")
    sub.agent("git switch -qc work; git merge -q inner; echo x >util; git stash -q -- .")
    sub.agent("git clean -qf; git reset -q HEAD~; git clone -q --no-local .. /tmp/c")
    assert sub.user("git status -sb; cat src/b").split() == [
        *("##", "work", "M", "a", "M", "src/b", "inner")
    ]


def test_a_switch_that_would_change_protected_hooks_changes_nothing(sub):
    sub.workspace = sub.top
    sub.user("git config core.hooksPath docs")
    state = sub.user(STATE)
    assert "only the user may change (docs)" in sub.agent("git switch topic", code=1)
    assert sub.user(STATE) == state
