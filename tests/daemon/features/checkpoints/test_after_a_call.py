"""The user sees a call's result before its snapshot is taken. What they do meanwhile is theirs."""

import os
import time
from functools import partial

import pytest

from fuse_daemon.features.checkpoints.file_clock import dividing_time
from tests.support.harness import wait_for


@pytest.fixture
def project(project):
    project.user("git init -q; echo 0 | tee a b c; git add .; git commit -qm start")
    return project


def end_late(project, request, call, meanwhile):
    ended = dividing_time()
    time.sleep(0.02)  # An older kernel's stamps lag.
    project.user(meanwhile)
    request.portal.call(request.tracker.end_call, call, ended)
    return ended


@pytest.mark.parametrize("earlier_calls", [0, 3])
@pytest.mark.parametrize("script", ["echo mine >> b", "chmod 600 b", "echo mine > new"])
def test_an_edit_before_the_snapshot_stays(project, script, earlier_calls):
    start = project.files()
    with project.running() as request:
        for number in range(earlier_calls):
            request.run(f"echo {number} > a")
        call = request.portal.call(request.tracker.begin_call, "call")
        project.user("echo call > a")
        ended = end_late(project, request, call, script)
    theirs = project.files()
    last = project.changes().steps[-1]
    assert (last.source, last.time > ended) == ("outside", True)
    project.undo()
    assert project.files() == theirs | {"a": start["a"]}


def test_an_edit_to_the_calls_own_file_stays_and_undo_goes_no_further_back(project):
    project.request("echo first > c")
    with project.running() as request:
        call = request.portal.call(request.tracker.begin_call, "call", ["a"])
        project.user("echo call > a")
        end_late(project, request, call, "echo mine >> a")
    assert project.undo() == {"a": "edited since"}
    (changed,) = (file for file in project.changes().files if file.path == "a")
    assert (changed.by_calls, changed.outside) == (True, True)
    assert project.undo(everything=True) == {"a": "revert"}


def test_a_later_change_belongs_to_the_call_that_still_runs(project):
    with project.running() as request:
        check, other = (request.portal.call(request.tracker.begin_call, n) for n in ("check", "x"))
        ended = end_late(project, request, check, "echo 1 > a")
        request.portal.call(request.tracker.end_call, other)
    (step,) = project.changes().steps
    assert (step.source, list(step.calls), step.time > ended) == ("call", ["x"], True)


def test_a_slow_snapshot_does_not_stand_for_the_requests_end(project):
    with project.running() as request:
        request.run("echo 1 > a")
        time.sleep(0.11)
        project.user("echo mine > b")
        request.portal.call(partial(request.tracker.finish, just_taken=True))
    assert project.changes().steps[-1].paths == ["b"]


def test_the_old_content_is_copied_while_the_model_thinks(project):
    project.user("echo only-in-git > a; git add a")
    with project.running() as request:
        request.run("echo 1 > a", ["a"])
        wait_for(lambda: b"only-in-git" in project.stored(), 10)
        project.user("rm -rf .git")
    project.undo()
    assert (project.top / "a").read_text() == "only-in-git\n"


def test_the_dividing_time_lies_between_two_writes(tmp_path):
    release = tuple(int(part) for part in os.uname().release.split(".")[:2])
    for number in range(50):
        (before := tmp_path / f"before{number}").touch()
        moment = dividing_time()
        (after := tmp_path / f"after{number}").touch()
        assert before.stat().st_ctime <= moment
        assert moment < after.stat().st_ctime or release < (6, 13)
