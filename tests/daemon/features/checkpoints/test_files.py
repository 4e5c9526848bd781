import os

import pytest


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
    assert project.files() | {"a": before["a"]} == before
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


def test_ignored_data_is_covered_and_what_a_tool_makes_again_is_not(project):
    project.user(r"""
        printf 'data/\n*.db\ntarget/\nbuild/\n' >.gitignore; touch Cargo.toml
        mkdir -p data/raw target build web/node_modules/x vendor
        echo rows | tee data/raw/a.csv build/notes vendor/modules.txt; seq 400000 >big.db
        echo remade | tee target/app web/node_modules/x/index.js
    """)
    kept = {path: file for path, file in project.files().items() if b"remade" not in file[0]}
    project.request("rm -r data target build web vendor; echo 1 >>big.db")
    assert set(project.undo()) == {"data/raw/a.csv", "build/notes", "vendor/modules.txt", "big.db"}
    assert project.files() == kept
    assert b"remade" not in project.stored()


def test_a_file_that_stops_being_ignored_is_not_deleted(project):
    project.init().user("""
        mkdir data own target node_modules; printf 'data/\\ntarget/' >.gitignore
        echo '*' >own/.gitignore; touch data/x own/y target/CACHEDIR.TAG node_modules/z
    """)
    before = project.files()
    project.request("rm .gitignore own/.gitignore; touch new", "git add -A")
    project.request("true")
    assert project.undo() == {".gitignore": "restore", "own/.gitignore": "restore", "new": "delete"}
    assert project.files() == before


def test_a_tracked_file_is_covered_in_any_folder(project):
    project.init().user(
        "mkdir node_modules; cd node_modules; echo 1 | tee kept noise; git add kept"
    )
    project.request("echo 2 | tee node_modules/*")
    assert project.undo() == {"node_modules/kept": "revert"}
    project.request("rm node_modules/kept")
    assert project.undo() == {"node_modules/kept": "restore"}
    project.request("echo 3 >node_modules/kept")
    assert project.undo() == {"node_modules/kept": "revert"}


def test_data_over_the_budget_is_named_first_and_never_deleted(project):
    project.user("""
        printf 'huge/\\nsmall/' >.gitignore; mkdir huge small; echo 1 >small/x; echo 1 >grows
        truncate -s 300M big; truncate -s 1M huge/{1..1001}
    """)
    with project.running() as request:
        request.run("true")
        assert request.tracker.unsaved == ["big", "huge/"]
        request.run("echo small >big; rm -r huge small; truncate -s 300M grows; mkfifo pipe")
    plan = project.undo()
    assert plan.pop("small/x") == "restore"
    assert plan.keys() == {"big", "huge/", "grows"}
    assert project.plan["lines"][0] == "Cannot be taken back:"
    assert project.plan["lines"][1].startswith("  big (too large")
    assert project.user("cat big; stat -c %s grows").split() == ["small", str(300 << 20)]


def test_undo_does_not_write_through_a_symlink(project):
    project.user("mkdir d ../outside; echo 1 >d/f")
    project.request("rm -r d")
    project.user("ln -s ../outside d")
    assert project.undo() == {"d/f": "a symbolic link is in the way"}


def test_a_folder_that_a_command_made_read_only_is_no_obstacle(project):
    project.user("mkdir d; echo 1 >d/f")
    project.request("echo 2 >d/f; chmod a-w d")
    project.undo()
    assert project.user("cat d/f; stat -c %a d; chmod u+w d").split() == ["1", "555"]


def test_undo_finds_the_latest_request_that_changed_something_in_any_loop(project):
    project.request("touch a")
    project.request("touch b", loop="other")
    project.request("true")
    project.request("touch c", "rm c")
    assert project.undo(apply=False, loop="loop") == {"a": "delete"}
    assert project.undo() == {"b": "delete"}


def test_changes_outside_any_call_are_marked_and_left(project):
    project.user("echo 0 | tee a both")
    with project.running() as request:
        request.run("echo 1 | tee a both")
        project.user("echo mine | tee both mine")
        request.run("echo 2 >>both")
        project.user("touch late")
    outside = "changed during the request, but outside any call"
    plan = project.undo(apply=False)
    assert plan == {"a": "revert", "both": "revert", "mine": outside, "late": outside}
    assert f"revert  both (only in part: {outside})" in project.plan["lines"]
    project.rewind(1, only="files")
    assert project.user("cat a both mine late").split() == ["0", "mine", "mine"]
    project.rewind(1, everything=True)
    assert project.user("ls; cat both").split() == ["a", "both", "0"]


def test_an_edit_saves_its_own_file_and_claims_no_other(project):
    project.user("mkdir node_modules; echo 0 | tee a node_modules/patched")
    with project.running() as request:
        request.run("touch first", paths=["first"])
        project.user("echo mine | tee a mine")
        request.run("echo 1 | tee a meanwhile", paths=["a"])
        request.run("echo 1 >node_modules/patched", paths=["node_modules/patched"])
        request.run("touch ../outside", paths=["../outside"])
        request.run("touch last")
    project.undo()
    assert sorted(project.files()) == ["a", "meanwhile", "mine", "node_modules/patched"]
    assert project.user("cat a node_modules/patched").split() == ["mine", "0"]


def test_another_tasks_work_is_left_alone(project):
    with project.running("a") as first:
        with project.running("b") as second:
            first.run("touch by-a")
            with pytest.raises(Exception, match="a made the latest change, and is still at work"):
                project.undo()
            second.run("touch by-b")
            with first.calling():
                second.run("touch by-a-too edited-by-b", paths=["edited-by-b"])
                second.run("touch by-either")
            second.run("touch last")
        with first.calling():
            plan = project.undo()
    assert "another task" in plan.pop("by-either")
    assert plan == dict.fromkeys(["by-b", "edited-by-b", "last"], "delete")
    assert project.rewind(1, loop="a").keys() == {"by-a", "by-a-too", "by-either"}
    assert list(project.files()) == ["by-either"]


def test_the_work_of_a_task_in_a_subfolder_is_left_alone(project):
    with project.init().running() as outer, outer.calling():
        with project.running("inner", folder="src") as inner:
            inner.run("touch src/theirs; git commit -qm theirs --allow-empty")
        project.user("touch own")
    plan = project.undo()
    assert plan.pop("own") == "delete"
    assert plan.keys() == {"src/theirs", "branch main"}
    assert project.user("git log -1 --format=%s; ls src").split() == ["theirs", "b", "theirs"]


def test_a_request_cut_short_can_be_undone_without_later_edits(project):
    with pytest.raises(AssertionError):
        project.request("touch a; false")
    project.user("sleep 0.5; touch mine")
    project.request("true")
    plan = project.undo()
    assert project.plan["unfinished"]
    assert (plan["a"], list(project.files())) == ("delete", ["mine"])


def test_an_undo_that_fails_halfway_is_finished_by_the_next(project):
    project.init().user("echo 1 | tee one two")
    before = project.everything()
    project.request("rm one two; git commit -qm empty --allow-empty; git rm -q a")
    after = project.everything()
    (lock := project.top / ".git/index.lock").touch()
    project.undo()
    assert not project.outcome["whole"]
    assert "index.lock" in project.outcome["lines"][0]
    lock.unlink()
    project.request("true", loop="other")
    with pytest.raises(Exception, match="did not finish"):
        project.rewind(1)
    assert project.undo() == {}
    assert project.everything() == before
    project.undo()
    assert project.everything() == after


def test_the_report_has_net_changes_patches_commits_and_marks(project):
    project.init().user("echo '*.log' >.gitignore; ln -s a link")
    with project.running() as request:
        request.run(r"seq 3 >a; rm src/b link; echo x >link; printf '\0' >$'b\377'; echo k >k.log")
        project.user("echo mine >mine")
        request.run("git commit -qam first; git commit -q --amend -m second")
        with request.calling():
            project.user("touch running")
            assert "running" in [file.path for file in project.changes().files]
    project.request("touch undone; git commit -q --allow-empty -m undone")
    project.undo()
    changes = project.changes()
    assert [(f.path, f.status, f.added, f.removed) for f in changes.files] == [
        ("a", "modified", 2, 0),
        (os.fsdecode(b"b\377"), "added", None, None),
        ("k.log", "added", None, None),
        ("link", "modified", 1, 1),
        ("mine", "added", 1, 0),
        ("running", "added", 0, 0),
        ("src/b", "deleted", 0, 1),
    ]
    assert [f.path for f in changes.files if f.outside and not f.by_calls] == ["mine"]
    assert [f.path for f in changes.files if f.ignored and not f.patch] == ["k.log"]
    assert [commit.subject for commit in changes.commits] == ["second"]
    assert project.changes(max_patch_bytes=50).cut
    (project.root / "patch").write_bytes(os.fsencode(changes.patch))
    project.user("git apply -R ../patch")
    assert project.user("cat a src/b; readlink link; ls").split() == [
        *("1", "1", "a"),
        *("a", "k.log", "link", "mine", "src"),
    ]


def test_the_report_has_what_git_cannot_bring_back(project):
    project.init().user("git commit -q --allow-empty -m mine; echo notes >notes")
    project.request("git reset -q --hard HEAD~1; git rm -q a; rm notes src/b")
    changes = project.changes()
    assert [file.path for file in changes.files if file.untracked] == ["notes"]
    assert [commit.subject for commit in changes.dropped_commits] == ["mine"]
