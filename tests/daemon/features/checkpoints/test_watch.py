"""From a request's second call on, a watch spares part of each scan. It must miss nothing."""

import os
import random

from fuse_daemon.features.checkpoints.inside.watch import TreeWatch

CHANGES = [
    "echo {n} >> kept/file",
    "echo {n} > kept/new{n}",
    "mkdir -p made{n}/a/b && echo {n} > made{n}/a/b/file",
    'for d in made*/a/b moved*/a/b; do [ ! -d "$d" ] || echo {n} > "$d/later{n}"; done',
    'for d in made*; do [ ! -d "$d" ] || mv "$d" "moved{n}$d"; done',
    "echo {n} > empty/file{n}",
    "rm -rf empty && mkdir empty",
    "echo {n} > swap && mv swap kept/file",
    "ln -sfn target{n} kept/link",
    "echo {n} >> ../outside-link",
    "echo {n} >> node_modules/tracked",
]


def test_each_change_is_found_by_the_call_that_made_it(project):
    project.user(
        "git init -q; mkdir kept empty node_modules;"
        "echo 0 | tee kept/file linked node_modules/tracked;"
        "ln linked ../outside-link; git add -f .; git commit -qm start"
    )
    start, expected = project.files(), []
    scripts = random.Random(0).sample(CHANGES * 2, 2 * len(CHANGES))
    with project.running() as request:
        for number, script in enumerate(scripts):
            before = project.files()
            request.run(script.format(n=number))
            after = project.files()
            if changed := [p for p in before | after if before.get(p) != after.get(p)]:
                expected.append(("call", sorted(changed)))
    assert [(step.source, list(step.paths)) for step in project.changes().steps] == expected
    project.undo()
    assert project.files() == start


def test_what_the_user_does_between_two_calls_stays_theirs(project):
    project.user("mkdir folder; echo 0 > folder/theirs")
    with project.running() as request:
        for number in range(3):
            request.run(f"echo {number} > ours")
        project.user("echo 1 > folder/theirs")
        request.run("echo 3 > ours")
        project.user("echo 1 > folder/added")
        request.run("echo 4 > ours")
    project.undo()
    assert not (project.top / "ours").exists()
    assert [(project.top / "folder" / n).read_text() for n in ("theirs", "added")] == ["1\n"] * 2


def test_folders_are_listed_only_when_a_name_has_changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.makedirs("a/b")
    (file := tmp_path / "a/b/file").touch()
    watch = TreeWatch(())
    assert watch.due((), after_a_call=False) == (True, True)
    assert watch.due((), after_a_call=True) == (False, True)
    file.write_text("changed")
    assert watch.due((), after_a_call=False) == (False, True)
    file.unlink()
    assert watch.due((), after_a_call=False) == (True, True)


def test_a_tree_that_cannot_be_watched_whole_is_always_scanned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fuse_daemon.features.checkpoints.inside.watch.MAX_FOLDERS", 2)
    os.makedirs("a/b/c")
    watch = TreeWatch(())
    assert [watch.due((), after_a_call=False) for _ in range(3)] == [(True, True)] * 3
