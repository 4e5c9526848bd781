import json
import os
import stat
import subprocess

import anyio
import pytest

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.errors import FuseError
from fuse_daemon.features.checkpoints import manager as module
from fuse_daemon.features.checkpoints.manager import CheckpointManager
from tests.support.git_project import GitProject


class Project(GitProject):
    def __init__(self, root):
        super().__init__(root)
        self.manager = CheckpointManager(Config(), self.top, self.home, self.home / ".fuse")

    def request(self, script, loop="loop"):
        async def run():
            async with self.manager.request(loop):
                self.user(script)

        anyio.run(run)

    def undo(self, apply=True, loop="loop"):
        done = anyio.run(self.manager.undo, loop, apply)
        return {
            e["path"]: e.get("action") or e["reason"] for e in done["changes"] + done["skipped"]
        }

    def files(self):
        paths = (path for path in self.top.rglob("*") if ".git" not in path.parts)
        return {
            path: os.readlink(path)
            if path.is_symlink()
            else (path.read_bytes(), stat.S_IMODE(path.stat().st_mode))
            for path in paths
            if path.is_symlink() or path.is_file()
        }

    def stored(self):
        git = [
            "git",
            "--git-dir",
            self.manager.store / "git",
            "cat-file",
            "--batch-all-objects",
            "--batch",
        ]
        return subprocess.run(git, capture_output=True, check=True).stdout


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.parametrize("repository", [True, False])
def test_undo_restores_every_byte_and_mode_and_can_be_undone(project, repository):
    if repository:
        project.init().user(
            "git config core.autocrlf true; git config filter.x.clean 'touch ~/ran'"
        )
    project.user(r"""
        echo '* text=auto eol=lf ident filter=x working-tree-encoding=UTF-16' >.gitattributes
        printf 'a\r\n$Id: x $\r\n' >crlf; printf '\0\377' >binary; : >empty
        echo 1 >private; chmod 600 private
        echo 1 >tool; chmod 750 tool; echo 1 >only-mode; ln -s nowhere link
        mkdir -p dir/deep to-link
        echo 1 >dir/deep/f; echo 1 >to-link/f; echo 1 >to-dir
        for name in $'new\nline' $'bad\377' ' é"*' -dash ':(top)x'; do echo 1 >"./$name"; done
    """)
    before = project.files()
    project.request(r"""
        echo 2 | tee crlf binary empty $'new\nline' ./-dash ':(new)x'
        rm private tool $'bad\377' ' é"*' ':(top)x'
        chmod 600 only-mode; ln -sfn crlf link; rm -r dir to-dir to-link
        echo 2 >dir; ln -s ~ to-link
        mkdir -p to-dir made/deep; echo 2 | tee to-dir/f made/deep/f
    """)
    after = project.files()
    plan = project.undo(apply=False)
    assert (plan["crlf"], plan["private"], plan["made/deep/f"]) == ("revert", "restore", "delete")
    assert project.files() == after
    assert project.undo() == plan
    assert project.files() == before
    assert not (project.top / "made").exists()
    project.undo()
    assert project.files() == after
    assert sorted(path.name for path in project.home.iterdir()) == [".fuse", ".gitconfig"]


def test_a_file_edited_since_is_left_alone(project):
    project.user("echo 1 | tee a b c")
    project.request("echo 2 | tee a b new; rm c")
    project.user("echo 3 | tee a c new later")
    assert project.undo() == dict.fromkeys(["a", "c", "new"], "edited since") | {"b": "revert"}
    assert project.user("cat a b c new later").split() == [*"31333"]


def test_nested_repositories_are_covered_and_no_git_directory_is_touched(project):
    project.init().user("git clone -q . lib; git init -q lib/inner; echo 1 >lib/inner/f")
    listing = "find .git lib/.git -type f -printf '%p %T@\n'"
    before, untouched = project.files(), project.user(listing)
    project.request("echo 2 | tee lib/a lib/inner/f lib/new; rm a; git init -q a; echo 2 >a/f")
    assert project.undo()["a"] == "something else is there now"
    assert project.files() | {project.top / "a": before[project.top / "a"]} == before
    assert project.user(listing) == untouched


def test_hidden_files_are_never_stored(project):
    project.init().user(
        "echo s3cret | tee .env src/.env.local .fuse.local.yml; echo .env >.gitignore"
    )
    project.request("printf '!.env\n!*' >.gitignore; git add -f .env; mkdir d; echo s3cret >d/.env")
    project.request("echo .env >.gitignore")
    assert b"!.env" in project.stored()
    assert b"s3cret" not in project.stored()


@pytest.mark.parametrize("ignored", ["", ".env*"])
def test_a_template_of_a_hidden_file_is_covered(project, ignored):
    project.init().user(f"echo '{ignored}' >.gitignore; echo A= >.env.example; git add -f .env.*")
    project.request("echo B= >.env.example; echo s3cret >.env.local")
    assert project.undo() == {".env.example": "revert"}
    assert project.user("cat .env.example") == "A="
    assert b"s3cret" not in project.stored()


def test_a_file_that_stops_being_ignored_is_not_deleted(project):
    project.user(
        "mkdir data own; echo data/ >.gitignore; echo '*' >own/.gitignore; touch data/x own/y"
    )
    project.request("rm .gitignore own/.gitignore; touch new")
    plan = project.undo()
    assert "ignored" in plan["data/x"]
    assert project.user("ls data own").split() == ["data:", "x", "own:", "y"]
    assert plan["new"] == "delete"


def test_a_tracked_file_is_covered_though_a_pattern_ignores_it(project):
    project.init().user(
        "echo '*.log' >.gitignore; echo 1 | tee kept.log noise.log; git add -f kept.log"
    )
    project.request("echo 2 | tee kept.log noise.log")
    assert project.undo() == {"kept.log": "revert"}
    project.request("rm kept.log")
    assert project.undo() == {"kept.log": "restore"}
    project.request("echo 3 >kept.log")
    assert project.undo() == {"kept.log": "revert"}


def test_a_large_file_is_named_and_not_deleted(project):
    project.user("truncate -s 40M big")
    project.request("echo small >big; mkfifo pipe")
    assert "too large" in project.undo()["big"]
    assert project.user("cat big") == "small"


def test_undo_does_not_write_through_a_symlink(project):
    project.user("mkdir d ../outside; echo 1 >d/f")
    project.request("rm -r d")
    project.user("ln -s ../outside d")
    assert project.undo() == {"d/f": "a symbolic link is in the way"}


def test_a_request_that_changes_nothing_does_not_hide_the_one_before(project):
    project.request("touch a")
    project.request("touch b", loop="other")
    project.request("true")
    assert project.undo() == {"a": "delete"}


def test_a_request_cut_short_by_a_crash_can_be_undone(project):
    with pytest.raises(AssertionError):
        project.request("touch a; false")
    assert anyio.run(project.manager.undo, "loop", False)["unfinished"]
    assert project.undo() == {"a": "delete"}


def test_a_request_cut_short_stays_marked_after_a_later_one(project):
    with pytest.raises(AssertionError):
        project.request("touch a; false")
    project.user("touch mine")
    project.request("true")
    assert anyio.run(project.manager.undo, "loop", False)["unfinished"]
    project.request("touch b")
    assert not anyio.run(project.manager.undo, "loop", False)["unfinished"]


def test_the_diff_spans_the_loop_and_leaves_out_the_users_files(project):
    project.request("echo first >a")
    project.user("echo mine >m")
    project.request("echo second >b")
    diff = anyio.run(project.manager.diff, "loop")["diff"]
    assert [line for line in diff.splitlines() if line[0] == "+"] == [
        "+++ b/a",
        "+first",
        "+++ b/b",
        "+second",
    ]


def test_a_huge_workspace_and_a_home_directory_are_refused(project):
    project.user("for n in $(seq 40); do truncate -s 30M f$n; done")
    with pytest.raises(FuseError, match="over 1 GiB"):
        project.request("true")
    assert project.stored() == b""
    project.manager = CheckpointManager(
        Config(), project.root, project.home, project.home / ".fuse"
    )
    with pytest.raises(FuseError, match="home directory"):
        project.request("true")


def test_old_requests_and_their_files_are_dropped(project):
    project.request("echo oldest >a", loop="old")
    project.request("echo middle >a", loop="old")
    project.request("echo newer >a")
    record = project.manager.store / "loops/loop.json"
    record.write_text(json.dumps({"requests": json.loads(record.read_text())["requests"] * 100}))
    state = project.manager.store / "state.json"
    state.write_text(json.dumps(json.loads(state.read_text()) | {"taken": 100}))
    project.request("echo newest >a")
    assert b"oldest" not in project.stored()
    assert project.undo(loop="old") == {}
    assert project.undo() == {"a": "revert"}
    assert project.user("cat a") == "newer"


def test_a_store_goes_with_its_last_loop_or_after_a_month(project):
    project.request("touch a")
    module.expire(project.manager.fuse_home)
    assert project.manager.has("loop")
    module.forget(project.manager.fuse_home, "loop")
    assert not project.manager.store.exists()
    project.request("touch b")
    os.utime(project.manager.store, (0, 0))
    module.expire(project.manager.fuse_home)
    assert not project.manager.store.exists()


def test_a_request_that_makes_the_workspace_huge_can_still_be_undone(project):
    project.user("echo 1 >a")
    project.request("rm a; for n in $(seq 40); do truncate -s 30M f$n; done")
    with pytest.raises(FuseError, match="over 1 GiB"):
        project.request("true")
    assert "too large" in project.undo()["f1"]
    assert project.user("cat a") == "1"
