import os

import pytest

from fuse_daemon.core.errors import FuseError
from fuse_daemon.features.checkpoints import location
from fuse_daemon.features.checkpoints.inside.store import CheckpointStore


def edit_state(project, **changes):
    store = CheckpointStore(str(project.manager.store), str(project.top), "git")
    store.load()
    store.state |= changes
    store.commit()


@pytest.mark.parametrize(
    "damage",
    [
        ": >state.json",
        'sed -i \'s/"steps": 1/"steps": 0/\' state.json',
        "rm state.json",
        "echo junk | tee current/index-*",
        "rm -r current",
        "for name in git/objects/??/*; do rm -f $name; : >$name; done",
    ],
)
def test_a_damaged_store_is_set_aside_and_a_new_one_starts(project, damage):
    project.request("echo 1 >a")
    project.user(damage, cwd=project.manager.store)
    project.request("echo 2 >a")
    [notice] = project.notices
    assert str(project.manager.store / "damaged") in notice
    assert (project.manager.store / "damaged/steps/loop/1.json").exists()
    assert project.undo() == {"a": "revert"}


def test_a_workspace_that_is_deleted_during_a_request_costs_no_checkpoint(project):
    project.user("echo mine >notes")
    project.request("rm notes")
    with pytest.raises(FuseError, match="was deleted"), project.running() as request:
        request.run("rm -r $PWD")
    assert project.notices == []
    project.top.mkdir()
    assert project.undo() == {"notes": "restore"}


def test_another_project_at_a_deleted_workspaces_path_does_not_get_its_store(project):
    project.request("echo 1 >notes")
    with pytest.raises(FuseError, match="was deleted"), project.running() as request:
        request.run("rm -r $PWD")
    project.top.mkdir()
    project.user("echo 1 >notes")
    assert project.undo() == {}
    assert list(project.fuse_home.glob("checkpoints/v2/*-folder-*/steps/loop"))


def test_a_damaged_step_or_content_never_reaches_a_file(project):
    project.user("echo good | tee a; echo fine >b")
    project.request("rm a b")
    blob = project.user("echo good | git hash-object --stdin")
    other = project.user("echo fine | git hash-object --stdin")
    objects = project.manager.store / "git/objects"
    project.user(f"cp -f {other[:2]}/{other[2:]} {blob[:2]}/{blob[2:]}", cwd=objects)
    project.undo()
    assert (project.outcome["whole"], list(project.files())) == (False, ["b"])
    project.user("echo '[]' | tee steps/loop/*.json", cwd=project.manager.store)
    assert project.undo() == {}
    assert "damaged" in project.notices[0]


def test_old_requests_and_their_contents_are_dropped_past_the_limit(project):
    project.request("echo oldest >a", loop="old")
    project.request("echo middle >a")
    with project.running() as request:
        request.run("echo newer >a")
        request.run("echo newest >a")
        (project.manager.store / "copies").mkdir()
        project.user("truncate -s 3G ballast", cwd=project.manager.store)
        edit_state(project, added=1 << 30)
    assert b"oldest" not in project.stored()
    assert project.undo(loop="old") == {}
    assert project.undo() == {"a": "revert"}
    assert project.user("cat a") == "middle"


def test_a_store_goes_with_its_last_loop_after_a_month_or_past_the_total(project, monkeypatch):
    home, store = project.fuse_home, project.manager.store
    (other := store.with_name("other")).mkdir(parents=True)
    project.request("touch a")
    project.request("touch b", loop="second")
    location.expire(home)
    location.forget(home, "loop")
    assert location.disk_use(home).workspaces == 2
    location.forget(home, "second")
    assert (store.exists(), other.exists()) == (False, True)
    project.request("touch c")
    os.utime(store, (0, 0))
    location.expire(home)
    assert not store.exists()
    project.request("touch d")
    monkeypatch.setattr(location, "MAX_TOTAL_BYTES", 1)
    os.utime(home / "checkpoints/measured", (0, 0))
    location.expire(home)
    assert (store.exists(), other.exists()) == (True, False)
