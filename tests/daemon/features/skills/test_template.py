import subprocess
from pathlib import Path

import pytest

from fuse_daemon.features.skills.catalog import SkillCatalog
from fuse_daemon.features.skills.skill import parse_command
from fuse_daemon.features.skills.template import EmbeddedCommand, fill


def command(text, name="do.md"):
    return parse_command(text.encode(), Path("/commands", name), Path("/commands"))


def filled(text, arguments):
    return fill(command(text), arguments, Path("/project"))


@pytest.mark.parametrize(
    ("text", "arguments", "result"),
    [
        ("Fix $ARGUMENTS now", 'it\'s "12" \\1 $0', 'Fix it\'s "12" \\1 $0 now'),
        ("Fix $ARGUMENTS.", "", "Fix ."),
        ("$0 to $1, $ARGUMENTS[0]", "'a b' c", "a b to c, a b"),
        ("$1 to $2", "a b", "a to b"),
        ("Only $1", "a b", "Only a\n\nARGUMENTS: a b"),
        ("Pay $100, $1.50 or $HOME", "x", "Pay $100, $1.50 or $HOME\n\nARGUMENTS: x"),
        ("---\narguments: [issue, branch]\n---\n$issue on $branch", "7 main", "7 on main"),
    ],
)
def test_arguments_take_their_places(text, arguments, result):
    assert str(filled(text, arguments)) == result


def test_an_argument_is_never_a_command():
    template = filled("Log: !`git log` for $ARGUMENTS, and @a.md.", "!`touch x`")
    commands = [part for part in template.parts if isinstance(part, EmbeddedCommand)]
    assert (commands, template.mentions) == ([EmbeddedCommand("git log")], ["a.md"])


@pytest.mark.parametrize("place", ["$1", '"$1"', "'$1'", '"$(printf %s "$1")"', "$ARGUMENTS"])
def test_an_argument_stays_text_in_an_embedded_command(place):
    _, embedded, _ = filled(f"!`printf %s {place}`", r'"a; $(echo b) \" ' + "'c\"").parts
    assert subprocess.check_output(["bash", "-c", embedded.command]) == b"a; $(echo b) \" 'c"


def test_a_command_is_named_by_its_path_and_gives_way_to_the_shell():
    catalog = SkillCatalog()
    catalog.add(command("# Commit it", "git/Commit.md"), "project")
    catalog.add(command("---\ndescription: Reviews\n---\nLook.", "review.md"), "project")
    assert [entry["command"] for entry in catalog.menu()] == [
        *("/commit", "/git:commit", "/project:review")
    ]
    assert catalog.find("/review").body == "Look."
    assert [skill.name for skill in catalog.for_model()] == ["project:review"]
