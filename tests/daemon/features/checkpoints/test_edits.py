"""Small edits are saved beside the store's index, and count like any other change."""

import subprocess
import time

import pytest

from fuse_daemon.core.errors import FuseError
from fuse_daemon.features.checkpoints.inside import edits


@pytest.fixture
def project(project):
    project.user("git init -q; echo 0 | tee a b; git add .; git commit -qm start")
    return project


def index_of(project):
    (index,) = project.manager.store.glob("current/index-*")
    return index.name


def test_an_edit_leaves_the_index_alone_until_there_is_more_to_save(project):
    project.request("true")
    first = index_of(project)
    project.request("echo 1 > a", "echo 2 > a")
    assert index_of(project) == first
    project.request("echo 3 > a; echo new > c")
    assert index_of(project) != first
    project.rewind(3)
    assert (project.top / "a").read_text() == "2\n"
    project.rewind(2)
    assert (project.top / "a").read_text() == "0\n"


def test_a_file_that_was_edited_and_then_deleted_comes_back_as_edited(project):
    project.request("echo 1 > a; chmod 600 a")
    edited = project.files()
    project.request("rm a")
    project.undo()
    assert project.files() == edited


def test_a_second_write_of_the_same_size_and_time_is_seen(project):
    project.request("echo 1 > a; touch -d @1000 a")
    project.request("echo 2 > a; touch -d @1000 a")
    assert project.undo() == {"a": "revert"}
    assert (project.top / "a").read_text() == "1\n"


def test_more_edits_than_fit_go_into_the_index(project):
    names = " ".join(f"file{number}" for number in range(edits.MAX_FILES + 1))
    project.user(f"echo 0 | tee {names}")
    start = project.files()
    project.request("echo 1 > a", f"echo 1 | tee {names}")
    project.undo()
    assert project.files() == start


def test_a_name_that_ends_like_another_is_not_taken_for_it(project):
    project.user("printf other > 'A 0\ta'; git add .")
    start = project.files()
    project.request("echo 1 > a")
    project.undo()
    assert project.files() == start


def test_the_old_content_outlasts_the_repository(project):
    project.request("echo 1 > a", "echo 2 > a", "echo 3 > a", "echo 1 > b")
    project.user("rm -rf .git")
    project.undo()
    assert [(project.top / name).read_text() for name in "ab"] == ["0\n"] * 2


def test_git_accepts_what_the_store_writes_itself(project):
    project.user("seq 2500 | xargs touch; echo 0 > $'\\xff'; echo 0 > é; git add .")
    project.request("echo 1 > a")
    git = ["git", "--git-dir", project.manager.store / "git"]
    index = {"GIT_INDEX_FILE": project.manager.store / "current" / index_of(project)}
    listed = subprocess.check_output([*git, "ls-files", "-z"], env=index).split(b"\0")[:-1]
    assert listed == sorted(bytes(p.relative_to(project.top)) for p in project.top.glob("[!.]*"))
    subprocess.run([*git, "fsck", "--no-dangling"], check=True)


def test_a_step_has_the_time_of_its_calls_end_however_late_it_is_saved(project):
    with project.running() as request:
        call = request.portal.call(request.tracker.begin_call, "call")
        project.user("echo 1 > a")
        request.portal.call(request.tracker.end_call, call, ended := time.time())
    assert [step.time for step in project.changes().steps] == [ended]


def test_a_call_does_not_run_if_unsaved_data_appeared_after_its_verdict(project, monkeypatch):
    monkeypatch.setattr("fuse_daemon.features.checkpoints.tracker._FRESH_SECONDS", 60)
    with project.running() as request:
        request.run("echo 1 > a")
        project.user("truncate -s 300M big")
        with pytest.raises(FuseError, match="no checkpoint can hold"):
            request.run("rm big")
        assert request.tracker.unsaved == ["big"]
    assert (project.top / "big").exists()
