"""An undo keeps what the file tools keep: hard links, attributes, owner and group."""

import os


def test_an_edit_is_undone_under_every_name_and_the_attributes_stay(project):
    project.user("echo one | tee a tagged grouped; ln a b")
    os.setxattr(project.top / "tagged", "user.note", b"mine")
    groups = [50] if os.geteuid() == 0 else os.getgroups()
    group = next((each for each in groups if each != os.getegid()), os.getegid())
    os.chown(project.top / "grouped", -1, group)
    with project.running() as request:
        for name in ("a", "tagged", "grouped"):
            request.run(f"echo a longer text >{name}", [name])
    for expected in ("one", "a longer text"):
        assert project.undo() == dict.fromkeys(["a", "b", "tagged", "grouped"], "revert")
        assert project.user("cat a b tagged grouped").splitlines() == [expected] * 4
        assert (project.top / "a").samefile(project.top / "b")
        assert os.getxattr(project.top / "tagged", "user.note") == b"mine"
        assert (project.top / "grouped").stat().st_gid == group


def test_a_hard_link_that_a_call_made_is_broken(project):
    project.user("echo one >a; echo two >b")
    project.request("ln -f a b")
    assert project.undo() == {"b": "revert"}
    assert project.user("cat a b").split() == ["one", "two"]
