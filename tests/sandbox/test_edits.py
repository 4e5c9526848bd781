"""What a change keeps, where it lands, and what a miss says."""

import os
import resource
import shutil
import struct

import pytest

from fuse_sandbox.worker.nearest import nearest
from fuse_sandbox.worker.save import save
from tests.support.workspace import put

pytestmark = pytest.mark.anyio
# An access control list that lets user 4321 read.
ACL = struct.pack("<I", 2) + b"".join(
    struct.pack("<HHi", *entry)
    for entry in [(1, 6, -1), (2, 4, 4321), (4, 4, -1), (16, 4, -1), (32, 4, -1)]
)


def changes(path, old="old", new="a longer one"):
    yield "edit_file", {"path": path, "old_string": old, "new_string": new}, f"{new}\n"
    yield "write_file", {"path": path, "content": "x\n"}, "x\n"


def metadata(path):
    status = path.stat()
    attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return status.st_mode, status.st_uid, status.st_gid, status.st_nlink, attributes


def other_group():
    return 4321 if os.geteuid() == 0 else max({*os.getgroups()} - {os.getegid()} or {os.getegid()})


async def test_a_change_keeps_links_attributes_owner_and_group(project, loop):
    preparations = {
        "linked": lambda path: (
            put(path.parent / "sub/twin").unlink() or (path.parent / "sub/twin").hardlink_to(path)
        ),
        "noted": lambda path: os.setxattr(path, "user.note", b"kept"),
        "listed": lambda path: os.setxattr(path, "system.posix_acl_access", ACL),
        "grouped": lambda path: os.chown(path, -1, other_group()),
        "setuid": lambda path: path.chmod(0o6755),
        "inheriting/file": lambda path: os.setxattr(path.parent, "system.posix_acl_default", ACL),
        "closed/file": lambda path: path.parent.chmod(0o555),
    }
    if os.geteuid() == 0:
        preparations["foreign"] = lambda path: os.chown(path, 4321, 4321) or path.chmod(0o666)
    for name, prepare in preparations.items():
        prepare(file := put(project.path / name, "old\n"))
        before = metadata(file)
        for tool, args, after in changes(name):
            result = await loop.call(tool, **args)
            assert (file.read_text(), metadata(file)) == (after, before), (name, result.text)
    assert (project.path / "sub/twin").read_text() == "x\n"
    assert not list(project.path.rglob(".fuse-*"))


async def test_a_change_that_would_reach_further_is_refused(project, loop):
    file = project.path / "installed.py"
    file.hardlink_to(put(project.home / ".cache/uv/installed.py", "old\n"))
    causes = {"installed.py": "hard link outside the workspace"}
    if os.geteuid() == 0:
        os.chown(put(project.path / "foreign", "old\n"), 4321, 4321)
        causes["foreign"] = "another owner"
    for name, cause in causes.items():
        for tool, args, _ in changes(name):
            assert cause in (await loop.call(tool, **args)).text
            assert (project.path / name).read_text() == "old\n"


def test_a_write_in_place_that_runs_out_of_room_loses_nothing(tmp_path):
    file = put(tmp_path / "file", "old\n")
    (tmp_path / "twin").hardlink_to(file)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            save(str(file), b"old\n", b"x" * 200)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert file.read_text() == "old\n"


async def test_no_edit_splits_a_two_byte_character(project, loop):
    file = put(project.path / "file", before := "ソフト a\\b\n".encode("shift-jis"))
    slashes = {"old_string": "\\", "new_string": "/", "replace_all": True}
    assert "The encoding of file is" in (await loop.call("edit_file", path="file", **slashes)).text
    assert file.read_bytes() == before
    await loop.call("edit_file", path="file", old_string="a\\b", new_string="a/b")
    assert file.read_text("shift-jis") == "ソフト a/b\n"


async def test_no_change_mixes_two_encodings(project, loop):
    for encoding, text in [("latin-1", "café"), ("shift-jis", "日本"), ("utf-16", "cafe")]:
        file = put(project.path / "file", before := f"{text}\nTODO\n".encode(encoding))
        for tool, args in [
            ("edit_file", {"old_string": "TODO", "new_string": "thé"}),
            ("edit_file", {"old_string": "caf\ufffd", "new_string": "tea"}),
            ("write_file", {"content": "caf\ufffd\ndone\n"}),
        ]:
            result = await loop.call(tool, path="file", **args)
            assert result.is_error
            assert "The encoding of file is" in result.text
            assert file.read_bytes() == before
        assert "The encoding of file is" in (await loop.call("read_file", path="file")).text
    put(project.path / "file", "x" + "é" * 3000)
    assert (await loop.call("read_file", path="file")).text.endswith("é [line cut]")


@pytest.mark.parametrize(
    ("content", "old", "named"),
    [
        ("price: 10\xa0EUR", "price: 10 EUR", "U+00A0 NO-BREAK SPACE where old_string has U+0020"),
        ("price: 10 EUR", "10\u202fEUR", "U+0020 SPACE where old_string has U+202F"),
        ("x" * 900 + " say \u201chi\u201d now", '"hi"', "U+201C LEFT DOUBLE QUOTATION MARK where"),
        ("a\nit\u2019s\nb", "a\nit's\nb", "Line 3 has U+2019"),
        ("1\u20132", "1-2", "U+2013 EN DASH"),
        ("the cafe\u0301 here", "caf\xe9", "normal form is NFD"),
        ("the caf\xe9 here", "cafe\u0301", "normal form is NFC"),
        ("\u1112\u1161\u11ab", "\ud55c", "normal form is NFD"),
        ("user\u200bname = 1", "username", "U+200B ZERO WIDTH SPACE where old_string has nothing"),
        ("a long line with a p\u0430ss in it", "pass", "CYRILLIC SMALL LETTER A"),
        ("wait\u2026 \ufb01ne", "wait... fine", "U+FB01"),
        ("\xa0\xa0indented", "  indented", "U+00A0"),
        ("one\rtwo", "one two", "U+000D"),
        ("one\rtwo", "one\ntwo", "U+000D"),
    ],
)
def test_a_miss_names_what_looks_alike(content, old, named):
    hint = nearest(f"first\n{content}\nlast\n".encode(), old.encode())
    assert named in hint
    assert "only in tabs and spaces" not in hint


async def test_a_file_lands_in_the_workspace_however_its_path_is_spelled(project):
    for name, target in {
        "alias": project.path,
        "above": project.root,
        "home/w": "../alias",
    }.items():
        (project.root / name).symlink_to(target)
    (project.path / "around").symlink_to(project.root / "above/project")
    project.environment["PWD"] = str(project.root / "alias")
    starts = [f"{project.root}/alias", f"{project.root}/above/project", "~/w", "../alias", "around"]
    async with project.open() as loop:
        for number, start in enumerate([*starts, "absent/.."]):
            path, file = f"{start}/new/{number}", project.path / f"new/{number}"
            assert (await loop.call("write_file", path=path, content="old\n")).text.endswith(
                f"/{number}."
            )
            await loop.call("edit_file", path=path, old_string="old", new_string="new")
            assert file.read_text() == "new\n"
            assert (await loop.call("read_file", path=path)).text == "1\tnew"
            assert str(number) in (await loop.call("list_directory", path=f"{start}/new")).text
        await loop.ok(f"echo shell > {project.root}/alias/by-bash")
    assert (project.path / "by-bash").read_text() == "shell\n"


async def test_a_write_that_does_not_reach_the_host_says_so(project, loop):
    project.git("init", "-q")
    for path in (f"{project.root}/beside/file", ".git/notes", "/var/tmp/file"):
        assert (
            "private to the sandbox" in (await loop.call("write_file", path=path, content="")).text
        )
    assert len(project.payloads("notice")) == 3
    await loop.ok(f"ln -s {project.path} /tmp/link")
    result = await loop.call("write_file", path="/tmp/link/file", content="")
    assert result.is_error
    assert f"leads to {project.path}/file" in result.text


@pytest.mark.parametrize("enabled", [True, False])
async def test_a_workspace_that_is_deleted_or_replaced(project, enabled):
    project.git("init", "-q")
    async with project.open(sandbox={"enabled": enabled}) as loop:
        await loop.ok("true")
        project.path.rename(project.root / "moved")
        project.path.mkdir()
        await loop.call("write_file", path="file", content="")
        assert os.listdir(project.path) == ["file"]
        shutil.rmtree(project.path)
        for text in (
            await loop.fails("ls"),
            (await loop.call("write_file", path="a", content="")).text,
        ):
            assert f"The workspace {project.path} no longer exists" in text
            assert "sandbox.enabled" not in text
    assert not project.path.exists()


async def test_replace_all_changes_each_place_with_its_lines_ending(project, loop):
    file = put(project.path / "file", b"aaa\r\nb a\nb\r\n")
    result = await loop.call(
        "edit_file", path="file", old_string="a", new_string="\\1\n", replace_all=True
    )
    assert result.text == "Edited file.\n[Replaced 4 places.]"
    assert file.read_bytes() == b"\\1\r\n" * 3 + b"\r\nb \\1\n\nb\r\n"
    put(file, "a" * 100_000)
    result = await loop.call(
        "edit_file", path="file", old_string="a", new_string="b" * 1000, replace_all=True
    )
    assert "larger than 16 MiB" in result.text
