import os

import pytest

from tests.support.workspace import put

pytestmark = pytest.mark.anyio
BOM = b"\xef\xbb\xbf"


async def test_reading_gives_numbered_lines_in_pages(project, loop):
    put(project.path / "long", BOM + b"".join(b"line %d\r\n" % n for n in range(1, 1502)))
    first = (await loop.call("read_file", path="long")).text.split("\n")
    assert first[0] == "1\tline 1"
    assert first[999:] == ["1000\tline 1000", "[More follows. Continue with start_line=1001.]"]
    rest = await loop.call("read_file", path="long", start_line=1500, end_line=None)
    assert rest.text == "1500\tline 1500\n1501\tline 1501"
    put(project.path / "wide", "x" * 5_000_000 + "\nnext")
    wide = await loop.call("read_file", path="wide")
    assert wide.text == f"1\t{'x' * 2000} [line cut]\n2\tnext"


async def test_what_cannot_be_read_says_why(project, loop):
    put(project.path / "binary", b"\x7fELF\0\0")
    put(project.path / "wide", "text".encode("utf-16"))
    put(project.path / "short", "one\n")
    os.mkfifo(project.path / "pipe")
    (project.path / "cycle").symlink_to("cycle")
    for args, advice in [
        ({"path": "absent"}, "No such file or directory. Check the path"),
        ({"path": "binary"}, "binary file"),
        ({"path": "wide"}, "iconv"),
        ({"path": "."}, "list_directory"),
        ({"path": "pipe"}, "not a regular file"),
        ({"path": "cycle"}, "symbolic links"),
        ({"path": "cycle/../short"}, "leads back to itself"),
        ({"path": "/dev/zero"}, "not a regular file"),
        ({"path": "short", "start_line": 9}, "only 1 lines"),
        ({"path": "short", "start_line": 9, "end_line": 2}, "before start_line"),
        ({"path": ""}, "at least 1 character"),
        ({"path": "a\0b"}, "no NUL"),
        ({"path": "n" * 300}, "too long"),
    ]:
        result = await loop.call("read_file", **args)
        assert result.is_error
        assert advice in result.text


async def test_an_edit_changes_nothing_but_its_text(project, loop):
    for before, old, new, after in [
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\r\n"),
        (b"a\r\nb\r\n", "\nb", "\nc", b"a\r\nc\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\nb\r\nc\r\n", "a", "x\ny", b"x\ny\nb\r\nc\r\n"),
        (BOM + b"a\n", "a", "é", BOM + "é\n".encode()),
        (b"caf\xe9 = 1", "1", r"\1", b"caf\xe9 = \\1"),
    ]:
        file = put(project.path / "file", before)
        file.chmod(0o751)
        result = await loop.call("edit_file", path="file", old_string=old, new_string=new)
        assert not result.is_error, result.text
        assert (file.read_bytes(), file.stat().st_mode & 0o777) == (after, 0o751)
    assert os.listdir(project.path) == ["file"]


async def test_a_doubtful_edit_changes_nothing(project, loop):
    file = put(project.path / "file", "aaa b")
    for old, new, advice in [
        ("aa", "x", "more than once"),
        ("absent", "x", "Read the file again"),
        ("", "x", "write_file"),
        ("b", "b", "the same"),
    ]:
        result = await loop.call("edit_file", path="file", old_string=old, new_string=new)
        assert result.is_error
        assert advice in result.text
    file.chmod(0o444)
    assert (await loop.call("write_file", path="file", content="x")).is_error
    assert file.read_text() == "aaa b"


async def test_a_change_is_atomic_and_keeps_a_link(project, loop):
    file = put(project.path / "file", BOM + b"old\r\n")
    (project.path / "link").symlink_to("file")
    with file.open("rb") as reader:
        await loop.call("write_file", path="link", content="new\n")
        assert reader.read() == BOM + b"old\r\n"
    assert file.read_bytes() == BOM + b"new\r\n"
    assert (project.path / "link").is_symlink()


async def test_a_preview_shows_the_diff_and_writes_nothing(project, loop):
    args = {"path": "new/dir/file", "content": "text\n"}
    diff = await loop.tools["write_file"].preview(args)
    assert diff == "--- a/new/dir/file\n+++ b/new/dir/file\n@@ -0,0 +1 @@\n+text\n"
    assert os.listdir(project.path) == []
    assert (await loop.call("write_file", **args)).details == {"diff": diff}
    assert (project.path / "new/dir/file").read_text() == "text\n"


async def test_a_long_file_of_like_lines_gets_a_short_diff(project, loop):
    lines = "".join(f"{number % 150}\n" for number in range(90_000))
    put(project.path / "file", f"{lines}old\n{lines}")
    result = await loop.call("edit_file", path="file", old_string="old", new_string="new")
    hunk = "@@ -89998,7 +89998,7 @@\n 147\n 148\n 149\n-old\n+new\n 0\n 1\n 2\n"
    assert result.details["diff"].endswith(f"+++ b/file\n{hunk}")
    result = await loop.call("write_file", path="file", content=lines[::-1])
    assert result.details["diff"].endswith("[The diff is cut here.]\n")


async def test_the_scratch_directory_has_a_name(project, loop):
    await loop.call("write_file", path="$FUSE_SCRATCH/note", content="kept")
    assert await loop.ok("cat $FUSE_SCRATCH/note") == "kept"
    assert "private" in (await loop.call("write_file", path="/tmp/note", content="x")).text
    assert "root:" in (await loop.call("read_file", path="/etc/passwd")).text


async def test_listing_and_searching(project, loop):
    for name in ("a.py", "src/b.py", "src/c.ts", "node_modules/d.py", "env/pyvenv.cfg", "env/e.py"):
        put(project.path / name, "one\r\nNeedle é\r\n")
    put(project.path / "blob", b"\0Needle")

    async def lines(tool, **args):
        return (await loop.call(tool, **args)).text.split("\n")

    assert await lines("list_directory") == ["a.py", "blob", "env/", "node_modules/", "src/"]
    assert await lines("list_directory", glob="*.py") == ["a.py"]
    assert await lines("list_directory", glob="**/*.{py,ts}") == ["a.py", "src/b.py", "src/c.ts"]
    hits = ["a.py:2:Needle é", "src/b.py:2:Needle é"]
    assert await lines("grep", pattern="needle É$", case_insensitive=True, glob="*.py") == hits
    assert await lines("grep", pattern="needle", path="src") == ["[No matches.]"]
    assert await lines("grep", pattern="Needle", path="src/b.py") == hits[1:]
    assert "Only the first 1" in (await lines("grep", pattern="Needle", max_results=1))[1]
    assert "backslash" in (await lines("grep", pattern="call("))[0]
    assert "No such file" in (await lines("grep", pattern="x", path="absent"))[0]


async def test_a_search_that_never_ends_is_stopped(project):
    put(project.path / "file", "a" * 80)
    async with project.open(agents={"tool_timeout_seconds": 1}) as loop:
        assert "Stopped after 1 s" in (await loop.call("grep", pattern="(a+)+b")).text
        assert await loop.ok("echo alive", timeout_seconds=60) == "alive\n"


async def test_a_miss_shows_the_nearest_lines(project, loop):
    filler = "".join(f"other {number}\r\n" for number in range(50))
    put(project.path / "file", f"{filler}def total(items):\r\n\treturn sum(items)\r\n{filler}")
    both = "\n51\tdef total(items):\n52\t\treturn sum(items)"
    for old, ending in [
        ("def total(items):\n    return sum(items)\n", f"only in tabs and spaces:{both}"),
        ("def total(items):\n\treturn sum(item)", f"The nearest lines:{both}"),
        ("def totals(items):", "The nearest lines:\n51\tdef total(items):"),
        ("sum( items )", "\n52\t\treturn sum(items)"),
        ("nothing alike", "without line numbers."),
        ("   ", "without line numbers."),
        ("items", "at lines 51 and 52. Add nearby lines to make it unique, or set replace_all."),
    ]:
        result = await loop.call("edit_file", path="file", old_string=old, new_string="x")
        assert result.is_error
        assert result.text.endswith(ending)
    long = filler.replace("other 40", "wrong 40")
    result = await loop.call("edit_file", path="file", old_string=long, new_string="x")
    assert "\n41\tother 40\n" in result.text
