"""The patch format, and what a patch makes of a file."""

import difflib
import random
from contextlib import suppress

import pytest

from fuse_proto.patch import Chunk, FilePatch, PatchError, in_command, parse, render
from fuse_sandbox.worker.chunks import patched
from fuse_sandbox.worker.files import Refusal

BOM = b"\xef\xbb\xbf"
PLAIN = "*** Begin Patch\n*** Update File: a b.py\n@@ def f():\n x\n-y\n+z\n*** End Patch"
PIECES = [
    *("*** Begin Patch", "*** End Patch", "*** End of File", "*** Move to: m", "*** Move to:"),
    *("*** Add File: a", "*** Update File: u", "*** Update File: u", "*** Delete File: d"),
    *(
        "@@",
        "@@ a",
        "@@ -1 +1 @@ a",
        "@@@@",
        "+a",
        "+",
        "-a",
        "-b",
        " a",
        " b",
        " ",
        "",
        "\r",
        "+\r\r",
    ),
    *(" *** End Patch", " *** Add File: b", "*** Add File: \0", "x", "+\u2028", "EOF", "***"),
]


def apply(before, body):
    (file,) = parse(f"*** Begin Patch\n*** Update File: f\n{body}\n*** End Patch")
    return patched("f", before, file.chunks)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n") + "\r\n",
        "\n  " + PLAIN.replace("\n***", "\n\n  ***", 1).replace("py\n", "py \n") + " \n\n",
        PLAIN.replace("+z\n", "+z\n\\ No newline at end of file\n\n"),
        f"<<'EOF'\n{PLAIN}\nEOF\n",
        f'apply_patch <<"PATCH"\n{PLAIN}\nPATCH',
        f"```diff\n{PLAIN}\n```",
    ],
)
def test_a_patch_as_models_send_it_reads_like_a_clean_one(text):
    assert parse(text) == [FilePatch("Update", "a b.py", [Chunk(["def f():"], [" x", "-y", "+z"])])]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "first line"),
        ("--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+b\n", "first line"),
        (PLAIN[:-14], "cut short"),
        (f"{PLAIN}\n{PLAIN}", "Line 7 .*expected"),
        ("*** Begin Patch\n*** End Patch", "names no file"),
        (PLAIN.replace("Update", "Change"), "Line 2 .*expected"),
        (PLAIN.replace("a b.py", ""), "a path must"),
        (PLAIN.replace(" x", "x"), "Line 4 .*must start with"),
        (PLAIN.replace("-y\n+z\n", ""), "no line with"),
        ("*** Begin Patch\n*** Add File: f\n+a\n\n+b\n*** End Patch", "Line 4 .*an empty one too"),
        ("*** Begin Patch\n" + "*** Delete File: f\n" * 501 + "*** End Patch", "500 files"),
    ],
)
def test_a_malformed_patch_names_its_fault(text, cause):
    with pytest.raises(PatchError, match=cause):
        parse(text)


def test_a_patch_in_a_command():
    for command, directory in [
        (f"apply_patch <<'EOF'\n{PLAIN}\nEOF\n", ""),
        (f"cd 'my app' && applypatch << END\n{PLAIN}\nEND", "my app"),
        (f"apply_patch <<-EOF\n\t{PLAIN}\n\tEOF", ""),
        (f"apply_patch '{PLAIN}'", ""),
        (f"cd app && cat <<'EOF' | apply_patch\n{PLAIN}\nEOF", "app"),
    ]:
        text, found = in_command(command)
        assert (parse(text), found) == (parse(PLAIN), directory)
    assert in_command(f"cat > notes <<EOF\napply_patch <<X\n{PLAIN}\nX\nEOF") is None
    for command in (
        f"cat <<EOF | apply_patch && make\n{PLAIN}\nEOF",
        f"apply_patch <<EOF && make\n{PLAIN}\nEOF",
        f"apply_patch <<EOF\n{PLAIN}\nEOF\nmake",
    ):
        with pytest.raises(PatchError, match="only command"):
            in_command(command)


@pytest.mark.parametrize(
    ("before", "body", "after"),
    [
        (BOM + b"a\r\nb\r\n", "-a\n+x\n+y", BOM + b"x\r\ny\r\nb\r\n"),
        (b"a\nb\r\nc\r\n", "-a\n+x\n b\n+y", b"x\nb\r\ny\r\nc\r\n"),
        (b"a\r\nb", " b\n+c", b"a\r\nb\r\nc"),
        (b"caf\xe9\nold\n", "-old\n+new", b"caf\xe9\nnew\n"),
        (b"", "+a", b"a\n"),
        (b"a\nb\n", "@@\n+c", b"a\nb\nc\n"),
        (b"a\nb\n", "@@ a\n+c", b"a\nc\nb\n"),
        (b"x\nx\n", "-x\n+y\n*** End of File", b"x\ny\n"),
        (b"x \nx\n", "-x\n+y", b"x \ny\n"),
        (b"\tkept  \nx\n", "   kept\n-x\n+y", b"\tkept  \ny\n"),
        (
            "\u201ca\u201d\xa0\u2013\nx\n".encode(),
            ' "a" -\n-x',
            "\u201ca\u201d\xa0\u2013\n".encode(),
        ),
        (
            b"A:\n f(a):\n  x\nB:\n f(b):\n  x\n",
            "@@ B:\n@@ f(\n-  x",
            b"A:\n f(a):\n  x\nB:\n f(b):\n",
        ),
        (b"f:\nx\ny\n", "@@ f:\n f:\n-x\n\n@@ f:\n-y\n+z", b"f:\nz\n"),
        (b"a\n\nb\x0cc\n", "@@ -1,3 +1,3 @@\n a\n\n-b\x0cc\n+d", b"a\n\nd\n"),
        (b"*** End Patch\nx\n", " *** End Patch\n-x", b"*** End Patch\n"),
    ],
)
def test_chunks_change_only_their_lines(before, body, after):
    assert apply(before, body) == after


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("-second\n@@\n-first", "chunk 2 are at line 1"),
        ("-first\n*** End of File", "very end"),
        ("@@ absent\n-first", "after `@@` is not in f"),
        ("-sec\u200bond", "U\\+200B"),
        ("-firs", "nearest lines:\n1\tfirst"),
    ],
)
def test_a_chunk_that_does_not_fit_says_why(body, cause):
    with pytest.raises(Refusal, match=cause):
        apply(b"first\nsecond\n", body)


def test_any_text_is_an_error_or_a_patch_that_reads_back_the_same():
    chance, parsed = random.Random(1), 0
    for _ in range(20_000):
        lines = [chance.choice(PIECES[5:9]), *chance.choices(PIECES, k=chance.randrange(6))]
        text = "\n".join(["*** Begin Patch", *lines, "*** End Patch"])
        if chance.random() < 0.2:
            at = chance.randrange(len(text))
            text = text[:at] + chr(chance.randrange(160)) + text[at + chance.randrange(3) :]
        with suppress(PatchError):
            in_command(f"apply_patch {chance.choice(['<<EOF' + chr(10), chr(39)])}{text}")
        try:
            files = parse(text)
        except PatchError:
            continue
        parsed += 1
        # The gate and the tool read the rendered text, so it must mean what was sent.
        assert parse(render(files)) == files, text
        with suppress(Refusal):
            patched("f", chance.choice([b"", b"a", b"a\r\nb\r\n\r\na\n"]), files[0].chunks)
    assert parsed > 2000


def test_the_diff_of_two_files_leads_from_one_to_the_other():
    chance = random.Random(2)
    for _ in range(500):
        old = [f"line {number}" for number in range(chance.randrange(1, 40))]
        new = [
            each
            for line in old
            for each in chance.choice([[line]] * 8 + [[], [line, "new"], ["other"]])
        ]
        body = "\n".join(
            list(difflib.unified_diff(old, new, lineterm="", n=chance.randint(1, 3)))[2:]
        )
        ending = chance.choice(["\n", "\r\n"])
        before, after = ("".join(line + ending for line in lines).encode() for lines in (old, new))
        assert not body or apply(before, body) == after
