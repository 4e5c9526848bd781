"""From a request's second call on, a watch spares most of each scan. It must miss nothing."""

import os
import random
import time
from contextlib import nullcontext

import pytest

from fuse_daemon.features.checkpoints.inside.watch import TreeWatch

CHANGES = [
    "echo {n} >> kept/file",
    "chmod 6{n_mod_8}4 kept/file",
    "echo {n} > kept/new{n}",
    "mkdir -p made{n}/a/b && echo {n} > made{n}/a/b/file",
    'for d in made*/a/b moved*/a/b; do [ ! -d "$d" ] || echo {n} > "$d/later{n}"; done',
    'for d in made*; do [ ! -d "$d" ] || mv "$d" "moved{n}$d"; done',
    "echo {n} > empty/file{n}",
    "rm -rf empty && mkdir empty",
    "echo {n} > swap && mv swap kept/file",
    "ln -sfn target{n} kept/link",
    "echo {n} >> kept/file && git add kept",
]
# The kernel tells a watch of the workspace nothing about these.
UNREPORTED = {
    "echo 1 >> ../outside-link": "linked",
    "ln kept/file node_modules/link && echo 1 >> node_modules/link": "kept/file",
    "echo 1 >> node_modules/tracked": "node_modules/tracked",
    "rm node_modules/tracked": "node_modules/tracked",
}


@pytest.fixture
def project(project):
    project.user(
        "git init -q; mkdir kept empty node_modules;"
        "echo 0 | tee kept/file linked ours node_modules/tracked;"
        "ln linked ../outside-link; git add -f .; git commit -qm start"
    )
    return project


def start_watch(request):
    for number in range(3):
        request.run(f"echo {number} > ours", call="first")


def test_each_change_is_found_by_the_call_that_made_it(project):
    start, expected = project.everything(), []
    scripts = random.Random(0).sample(CHANGES * 2, 2 * len(CHANGES))
    with project.running() as request:
        for number, script in enumerate(scripts):
            before = project.files()
            request.run(script.format(n=number, n_mod_8=number % 8), call=str(number))
            after = project.files()
            if changed := [p for p in before | after if before.get(p) != after.get(p)]:
                expected.append(("call", [str(number)], sorted(changed)))
    assert [(s.source, list(s.calls), list(s.paths)) for s in project.changes().steps] == expected
    project.undo()
    assert project.everything() == start


@pytest.mark.parametrize("script", UNREPORTED)
@pytest.mark.parametrize("crash", [False, True])
def test_a_write_that_the_kernel_does_not_report_is_still_the_calls(project, script, crash):
    start = project.files()
    with pytest.raises(EOFError) if crash else nullcontext(), project.running() as request:
        start_watch(request)
        request.run(script, call="unreported")
        request.run("echo last > ours", call="last")
        if crash:
            raise EOFError
    steps = [s for s in project.changes().steps if UNREPORTED[script] in s.paths]
    assert [(step.source, list(step.calls)) for step in steps] == [("call", ["unreported"])]
    project.undo()
    assert project.files().items() >= start.items()


@pytest.mark.parametrize(
    "script",
    [
        "echo 1 > kept/file",
        "echo 1 > kept/added",
        "rm kept/file",
        "mv ../older/kept moved-in",
        "mv kept ../away && mv ../older/kept kept",
        "echo 1 >> ../outside-link",
    ],
)
def test_what_the_user_does_between_two_calls_stays_theirs(project, script):
    project.user("mkdir -p ../older/kept; echo older > ../older/kept/file")
    time.sleep(0.02)
    with project.running() as request:
        start_watch(request)
        time.sleep(0.11 * ("outside-link" in script))
        project.user(script)
        theirs = project.files()
        request.run("echo last > ours")
    project.undo()
    assert (project.top / "ours").read_text() == "0\n"
    assert project.files() | {"ours": None} == theirs | {"ours": None}


def test_a_hidden_file_is_not_saved_when_the_watch_names_it(project):
    project.user("echo TOKEN=first > .env")
    with project.running() as request:
        start_watch(request)
        request.run("echo TOKEN=second > .env")
    assert b"TOKEN" not in project.stored()


def test_folders_are_listed_only_when_a_name_has_changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.makedirs("a/b")
    (file := tmp_path / "a/b/file").touch()
    watch, named = TreeWatch(()), set()
    assert [watch.take_changes((), named) for _ in range(2)] == [True, False]
    file.write_text("changed")
    assert not watch.take_changes((), named)
    assert named == {"a/b/file"}
    file.unlink()
    assert watch.take_changes((), named)


def test_a_tree_that_cannot_be_watched_whole_is_always_scanned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fuse_daemon.features.checkpoints.inside.watch.MAX_FOLDERS", 2)
    os.makedirs("a/b/c")
    watch = TreeWatch(())
    assert [watch.take_changes((), set()) for _ in range(3)] == [True] * 3
