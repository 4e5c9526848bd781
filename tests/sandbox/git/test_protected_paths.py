"""What the user's git loads from the work tree is protected, whether or not it exists yet."""

import copy

import pytest

PLANT = "mkdir -p $(dirname {0}); rm -f {0}; printf '#!/bin/sh\\n' >{0}"
DORMANT = "git config includeIf.onbranch:other.path ../first; git config -f first"
CASES = {
    "hooks": ("git config core.hooksPath .githooks", ".githooks/commit-msg"),
    "absent parents": ("git config core.hooksPath x/y/hooks", "x/y/hooks/commit-msg"),
    "global": ("git config --global core.hooksPath .githooks", ".githooks/commit-msg"),
    "include": ("git config include.path ../conf/more", "conf/more"),
    "includeIf": ("git config includeIf.onbranch:other.path ../more", "more"),
    "include in a dormant one": (f"{DORMANT} include.path second", "second"),
    "hooks in a dormant one": (f"{DORMANT} core.hooksPath h", "h/commit-msg"),
    "dangling link": ("ln -s real link; git config core.hooksPath link/h", "real/h/commit-msg"),
    "linked hook": ("ln -s ../../tools/check .git/hooks/commit-msg", "tools/check"),
    "monitor": ("git config core.fsmonitor tools/watch", "tools/watch"),
    "monitor with arguments": ("git config core.fsmonitor './watch -q'", "watch"),
    "a file in the way": ("git config core.hooksPath a/hooks", "a"),
}
LISTING = "git status -s; cat .git/info/exclude; find . -name .git -prune -o -print | sort"


@pytest.mark.parametrize("case", CASES)
def test_no_command_can_make_it_and_nothing_is_left_behind(repo, case):
    setup, path = CASES[case]
    before = repo.user(f"{setup}; {LISTING}")
    status = repo.user("git status -s")
    repo.agent(PLANT.format(path), code=1)
    assert repo.user("git status -s") == repo.agent("git status -s") == status
    repo.close()
    assert repo.user(LISTING) == before


def test_a_setting_made_while_the_sandbox_lives_counts_from_the_next_call(repo):
    repo.agent("true")
    repo.user("git config core.hooksPath .githooks")
    repo.agent(PLANT.format(".githooks/commit-msg"), code=1)
    repo.user("git clean -qfd")
    repo.agent(PLANT.format(".githooks/commit-msg"), code=1)


def test_a_placeholder_stays_for_another_task_and_once_the_user_fills_it(repo):
    repo.user("git config core.hooksPath tools/hooks; git config include.path ../more")
    other = copy.copy(repo)
    repo.agent("git clean -qfd; touch tools/mine")
    other.open()
    repo.close()
    other.unsynced(PLANT.format("tools/hooks/commit-msg"), code=1)
    repo.user("echo '# mine' >more")
    other.close()
    assert repo.user("cat more; ls tools; git status -s").split() == [
        *("#", "mine", "mine", "??", "more", "??", "tools/")
    ]


def test_huskys_folder_may_be_made_inside_only(repo):
    repo.user("git config core.hooksPath .husky/_")
    repo.agent(PLANT.format(".husky/_/pre-commit"))
    repo.close()
    assert not (repo.top / ".husky").exists()
