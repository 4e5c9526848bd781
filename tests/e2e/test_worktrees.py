"""`--worktree` through the installed command."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.harness import FUSE, PATIENCE, payloads, wait_for
from tests.support.scripted_model import call, say
from tests.support.terminal import Terminal

# FUSE_TEST_TASKS=30 is the full size.
TASKS = int(os.environ.get("FUSE_TEST_TASKS", "3"))


def user(fuse, script):
    options = {"cwd": fuse.workspace, "env": fuse.env, "text": True}
    return subprocess.check_output(["bash", "-ec", script], **options).strip()


def trees(fuse):
    rows = user(fuse, "git worktree list --porcelain").splitlines()
    return [Path(row[9:]) for row in rows if row.startswith("worktree ")][1:]


@pytest.fixture(autouse=True)
def repository(fuse, model):
    """The model runs each request as a command."""

    def reply(request):
        last = request["messages"][-1]
        if last["role"] == "tool":
            return say(last["content"])
        return call("bash", command=last["content"].splitlines()[-1])

    user(fuse, "mkdir src; echo 1 >src/a; printf '__pycache__\\n*.out\\n' >.gitignore")
    fuse.git_init()
    fuse.configure(permissions={"mode": "auto", "auto": {"trust_sandbox": True}})
    model.respond(reply)


def test_a_task_works_apart_goes_on_is_undone_and_merges(fuse, model):
    user(fuse, "echo mine >src/a")
    start = {"cwd": fuse.workspace / "src"}
    first = fuse.run(
        "--worktree", "fix/x", "cat a; echo 2 >b; git add b; git commit -qm b", **start
    )
    [tree] = trees(fuse)
    assert first.stdout.strip() == "1"
    assert f"The work is in ~/{tree.relative_to(fuse.home)}, on fix/x." in first.stderr
    assert "git merge fix/x" in first.stderr
    assert "`fuse undo --worktree fix/x`" in first.stderr
    second = fuse.run("--worktree", "fix/x", "--continue", "echo 3 >c", **start)
    assert "commit -qm b" in str(model.requests[-1])
    assert "To commit the rest" in second.stderr
    assert "+3" in fuse.run("diff", "--worktree", "fix/x", **start).stdout
    assert "Commits\n" in fuse.run("review", "--worktree=fix/x", **start).stdout
    fuse.run("undo", "--worktree", "fix/x", "--yes", **start)
    assert sorted(os.listdir(tree / "src")) == ["a", "b"]
    assert user(fuse, "git status -s; git merge -q fix/x; cat src/*").split() == [
        *("M", "src/a", "mine", "2")
    ]


def test_a_rewind_takes_back_the_commits_of_its_own_tree_alone(fuse):
    fuse.run("--worktree", "x", "touch b; git add b; git commit -qm b")
    user(fuse, "git commit -qm mine --allow-empty")
    fuse.run("rewind", "1", "--worktree", "x", "--yes")
    [tree] = trees(fuse)
    assert user(fuse, f"git branch --format='%(subject)'; git -C {tree} status -s") == "mine\nstart"


def test_commands_in_the_checkout_point_to_the_tree_whose_review_outlives_it(fuse):
    fuse.run("--worktree", "a/b", "touch theirs")
    assert "add `--worktree a/b`" in fuse.run("review", code=1).stderr
    [loop] = fuse.lines("sessions", "--json")
    fuse.run("touch mine")
    assert "--worktree" not in fuse.run("diff").stderr
    ended = fuse.run("--resume", loop["loop_id"], "touch more").stderr
    assert f"`cd {loop['workspace']} && fuse undo`" in ended
    for command, code in (("review", 0), ("diff", 0), ("undo", 1)):
        assert "add `--worktree a/b`" in fuse.run(command, code=code).stderr
    printed = dict(re.findall(r"^  To (commit|remove) [a-z ]+: (.*)", ended, re.M))
    user(fuse, f"export GIT_EDITOR='echo all >'; {printed['commit']}; {printed['remove']}")
    assert user(fuse, "git ls-tree --name-only a/b").split()[1:] == ["more", "src", "theirs"]
    assert "A theirs" in fuse.run("review", "--worktree", "a/b").stdout


def test_an_unfinished_task_is_named_by_undo_and_keeps_its_tree_when_the_daemon_stops(fuse):
    loop_id = fuse.run("--worktree", "x", "--detach", "git reset --hard").stdout.strip()
    wait_for(lambda: fuse.lines("sessions", "--json")[0]["asks"])
    assert f"fuse attach {loop_id}" in fuse.run("undo", "--worktree", "x", "--yes").stderr
    fuse.run("daemon", "stop")
    assert [tree.name for tree in trees(fuse)] == ["x"]


def test_an_unchanged_tree_is_removed_and_comes_back_for_its_conversation(fuse):
    events = fuse.events("--worktree", "look", "mkdir __pycache__; touch __pycache__/x")
    assert "and its branch were removed" in payloads(events, "notice")[-1]["text"]
    assert (trees(fuse), user(fuse, "git branch")) == ([], "* main")
    [loop] = fuse.lines("sessions", "--json")
    assert "has been removed" in fuse.run("rewind", "1", "--worktree", "look", code=1).stderr
    assert fuse.run("--resume", loop["loop_id"], "cat src/a").stdout.strip() == "1"
    assert "such as x.out" in fuse.run("--worktree", "look", "--continue", "touch x.out").stderr
    user(fuse, "git branch theirs")
    fuse.run("--worktree", "theirs", "true")
    assert [tree.name for tree in trees(fuse)] == ["look"]
    assert user(fuse, "git branch --list theirs") == "theirs"


@pytest.mark.parametrize(
    ("command", "during", "after"),
    [
        ("git branch --show-current", "│ side", "and its branch were removed"),
        (
            "touch b; git update-ref refs/main HEAD",
            "! The sandbox's change to refs/main",
            "To commit",
        ),
    ],
)
def test_the_shell_works_in_its_tree_and_says_what_became_of_it(fuse, command, during, after):
    argv = [FUSE, "--mode", "off", "--worktree", "side"]
    with Terminal(argv, env=fuse.env, cwd=fuse.workspace, columns=200) as terminal:
        terminal.wait_for("in ~/.fuse/worktrees/project-")
        terminal.wait_for("\n>")
        terminal.enter(command)
        terminal.wait_for(during)
        wait_for(lambda: fuse.lines("sessions", "--json")[0]["status"] == "parked")
        terminal.press("C-d")
        assert after in terminal.wait_for("[exit 0]")
    assert len(trees(fuse)) == (after == "To commit")


@pytest.mark.parametrize(("sandbox", "content"), [(True, "filtered"), (False, "1")])
def test_no_hook_or_filter_runs_outside_the_sandbox(fuse, sandbox, content):
    user(
        fuse,
        f"""
        mkdir hooks; printf '#!/bin/sh\\ntouch {fuse.home}/ran\\n' >hooks/run; chmod +x hooks/run
        for name in post-checkout reference-transaction post-index-change; do
            cp hooks/run hooks/$name
        done
        echo 'a filter=x' >.gitattributes; git add .; git commit -qm hooks
        git config core.hooksPath $PWD/hooks; git config core.fsmonitor $PWD/hooks/run
        git config filter.x.smudge 'touch {fuse.home}/ran 2>&-; echo filtered'
        git config filter.x.clean 'touch {fuse.home}/ran 2>&-; echo 1'
        """,
    )
    fuse.configure(sandbox={"enabled": sandbox})
    done = fuse.run("--mode", "off", "--worktree", "x", "cat src/a")
    assert done.stdout.strip() == content
    assert "were removed" in done.stderr
    assert not (fuse.home / "ran").exists()


def test_the_projects_settings_hold_in_its_trees(fuse):
    denied = {"permissions": {"mode": "auto", "auto": {"deny": ["bash:cat *"]}}}
    fuse.configure(projects={str(fuse.workspace): denied})
    assert "Permission denied" in fuse.run("--approve-all", "--worktree", "x", "cat src/a").stdout
    (fuse.workspace / ".fuse.local.yml").write_text("permissions: {disabled: [bash]}")
    assert "src" not in fuse.run("--approve-all", "--worktree", "x", "ls").stdout


def test_a_name_or_place_that_cannot_work_is_refused_with_the_cause(fuse):
    user(fuse, "git branch a/b; git init -q ../unborn")
    for name, cwd, cause in (
        ("../x", ".", "cannot name a branch"),
        ("main", ".", "checked out here"),
        ("a", ".", "refs/heads/a/b"),
        ("x", "../unborn", "no commit"),
        ("x", "../home", "no git repository"),
    ):
        assert (
            cause in fuse.run("--worktree", name, "true", cwd=fuse.workspace / cwd, code=1).stderr
        )
    assert "no work tree 'y'" in fuse.run("--worktree", "y", "--continue", "true", code=1).stderr
    assert trees(fuse) == []


def test_a_second_task_that_writes_in_a_busy_workspace_is_told_of_work_trees(fuse):
    first = fuse.spawn("--mode", "off", "touch ready; until [ -e go ]; do sleep 0.05; done")
    wait_for((fuse.workspace / "ready").exists)
    assert "--worktree NAME" in fuse.run("touch ../src/b", cwd=fuse.workspace / "src").stderr
    (fuse.workspace / "go").touch()
    assert "--worktree" not in first.communicate(timeout=PATIENCE)[1] + fuse.run("touch c").stderr


@pytest.mark.timeout(900)
def test_tasks_at_once_end_with_a_good_branch_each(fuse):
    work = "for n in 1 2; do echo $n >{0}; git add {0}; git commit -qm {0}; done"
    names = [f"t{number}" for number in range(TASKS)]
    tasks = [fuse.spawn("--mode", "off", "--worktree", name, work.format(name)) for name in names]
    for name, task in zip(names, tasks, strict=True):
        answer, shown = task.communicate(timeout=800)
        assert (task.returncode, answer.strip()) == (0, "[No output.]"), shown
        assert "To commit" not in shown
        log = user(fuse, f"git log --format=%s --name-status main..{name}")
        assert log.split() == [name, "M", name, name, "A", name]
    assert len(trees(fuse)) == len(user(fuse, "git branch").splitlines()) - 1 == TASKS
    assert user(fuse, "git status -s; git fsck 2>&1; find .git -name '*.lock'") == ""
