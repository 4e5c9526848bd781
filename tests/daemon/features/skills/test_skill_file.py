from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuse_daemon.core.front_matter import MAX_BYTES, BrokenFile
from fuse_daemon.features.skills.catalog import SkillCatalog
from fuse_daemon.features.skills.skill import parse_skill


def parse(text):
    content = text if isinstance(text, bytes) else text.encode()
    return parse_skill(content, Path("/skills/folder"), has_files=False)


@pytest.mark.parametrize(
    ("written", "description"),
    [
        ("Use when: a tag is made", "Use when: a tag is made"),
        ("Use when: a tag\n  is made", "Use when: a tag is made"),
        ("Ends in a colon:", "Ends in a colon:"),
        (">-\n  Folded: one\n\n  and two", "Folded: one and two"),
        ("|\n  name: not a field\n  # nor a comment", "name: not a field # nor a comment"),
        ("\n  On the next line", "On the next line"),
        ('"A \\"quoted\\" one" # comment', 'A "quoted" one'),
        ("'It''s'", "It's"),
        ('"Ship it" or the like', '"Ship it" or the like'),
        ("[Beta] Drafts notes", "[Beta] Drafts notes"),
        ("`git log` helper", "`git log` helper"),
        ("**Always** use this", "**Always** use this"),
        ("yes", "yes"),
        ("Fixes issue #12 and its like", "Fixes issue #12 and its like"),
        ("#1 formatter\n  for C# # and F#", "#1 formatter for C# # and F#"),
        ('"Fixes" #12 too', '"Fixes" #12 too'),
        ("'Fixes'\n  #12 too", "'Fixes' #12 too"),
        ('"Fixes #12" # too', "Fixes #12"),
        ("&more than sorting", "&more than sorting"),
        ("Formats the code\nand sorts the imports", "Formats the code and sorts the imports"),
        ("Formats.\n\nUse when: asked\nNote: fast", "Formats. Use when: asked Note: fast"),
        ("Fixes\n# a comment\n#12, see\nhttps://x.example", "Fixes #12, see https://x.example"),
        (">\nNot indented\n- at all", "Not indented - at all"),
        ('"Quoted"\nand more', '"Quoted" and more'),
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_descriptions_load_as_people_write_them(written, description, encoding, newline):
    text = (
        f"--- \nname: notes\ndescription: {written}\nargument-hint: [a] [b]\n"
        "metadata:\n  name: other\n---\n\nOne\n---\nTwo\n"
    )
    skill = parse(text.replace("\n", newline).encode(encoding))
    assert (skill.name, skill.description, skill.body) == ("notes", description, "One\n---\nTwo")


@pytest.mark.parametrize(
    ("field", "name", "command"),
    [
        ("name:", "folder", "/folder"),
        ("Name: Release Notes", "Release Notes", "/release-notes"),
        ("slash_command: /rn", "folder", "/rn"),
        ("slash_command: rn", "folder", "/rn"),
    ],
)
def test_name_and_command_have_defaults(field, name, command):
    skill = parse(f"---\n{field}\ndescription: d\n---\nb")
    assert (skill.name, skill.command) == (name, command)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "between two lines"),
        ("# Title\n---\ndescription: d\n---\nb", "between two lines"),
        ("---\ndescription: d\nb", "between two lines"),
        ("---\nname: a\n---\nb", "add a `description`"),
        ("---\ndescription: [open\n---\nb", "close the ["),
        ("---\ndescription: d\n---\n\n", "write its instructions"),
        ('---\nname: "a\\e[2J"\ndescription: d\n---\nb', "printable"),
        (b"---\ndescription: caf\xe9\n---\nb", "not UTF-8 (line 2"),
        ("---\ndescription: d\n---\nb".encode("utf-16-le"), "not UTF-8"),
        ("---\ndescription: " + "d" * 20_000 + "\n---\nb", "over 16 KiB"),
        ("---\ndescription: d\n---\n" + "b" * MAX_BYTES, "larger than 256 KiB"),
    ],
    ids=range(11),
)
def test_a_broken_skill_says_what_to_fix(text, says):
    with pytest.raises(BrokenFile) as caught:
        parse(text)
    assert says in str(caught.value)


@pytest.mark.parametrize(
    ("written", "says"), [("d" * 1025, "cut at 1024"), ("one\ndescription: two", "set twice")]
)
def test_a_description_that_does_not_arrive_whole_gets_a_warning(written, says):
    catalog = SkillCatalog()
    catalog.add(parse(f"---\ndescription: {written}\n---\nb"))
    (warning,) = catalog.warnings
    assert warning.startswith("/skills/folder/SKILL.md")
    assert says in warning


pieces = st.sampled_from(["name:", "description:", "slash_command:", "\n", "\n  ", " ", "---"])


@given(st.lists(pieces | st.text("a/:\"'[]{}|>&*!#\\\x1b\0é", max_size=4)).map("".join))
def test_any_front_matter_loads_or_is_called_broken(front_matter):
    try:
        skill = parse(f"---\ndescription: d\n{front_matter}\n---\nb")
    except BrokenFile:
        return
    assert (skill.name + skill.command).isprintable()
    assert skill.command.split() == [skill.command]
    assert "\n" not in skill.description
