from fuse_proto.diff import read_diff


def test_lines_are_numbered_and_content_is_told_from_headers():
    lines = [
        ("other", "--- a/q.sql", 0, 0),
        ("other", "+++ b/q.sql", 0, 0),
        ("hunk", "@@ -9,3 +20,3 @@ select", 9, 20),
        ("same", " same", 9, 20),
        ("same", "", 10, 21),
        ("removed", "--- a/old", 11, 0),
        ("other", "\\ No newline at end of file", 0, 0),
        ("added", "+++ b/new", 0, 22),
        ("other", "--- a/next", 0, 0),
        ("hunk", "@@ -0,0 +1 @@", 0, 1),
        ("added", "+@@ -1 +1 @@\f\r", 0, 1),
    ]
    assert list(read_diff("".join(f"{line[1]}\n" for line in lines))) == lines


def test_a_diff_that_is_cut_short_gains_no_line():
    kinds = [line.kind for line in read_diff("@@ -1,9 +1,9 @@\n-a\n[The diff is cut here.]\n")]
    assert kinds == ["hunk", "removed", "other"]
