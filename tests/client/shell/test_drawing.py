"""Text in, rows out: Markdown, wrapping, diffs and approvals."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuse_client.daemon.wire import LineDecoder
from fuse_client.display import asks
from fuse_client.display.calls import diff_lines, summary
from fuse_client.display.style import Paint, clip
from fuse_client.shell.blocks import BlockSplitter, MarkdownBlock
from fuse_client.shell.markdown import render
from fuse_client.shell.wrapping import plain, width_of, wrap

quick = settings(max_examples=60)
PLAIN = Paint(False)
MARKDOWN = st.lists(
    st.sampled_from(
        ["word ", "\n", "\n\n", "- ", "1. ", "```", "```py\n", "| a |", "  ", "# ", "*"]
    )
).map("".join)


@pytest.fixture
def colour(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    return Paint(True)


def split(*pieces):
    splitter = BlockSplitter()
    return [block for piece in pieces for block in splitter.feed(piece)] + splitter.finish()


def drawn(text, width=60):
    return [row for block in split(text) for row in render(block, width, PLAIN)]


@quick
@given(MARKDOWN)
def test_blocks_do_not_depend_on_how_the_stream_was_cut(text):
    assert split(*text) == split(text)


@pytest.mark.parametrize("unit", ["word ", "x", "a line\n", "- item\n", "| a | b |\n", "\n"])
@pytest.mark.parametrize("opening", ["", "```python\n"])
def test_the_open_block_stays_small_and_no_text_is_lost(opening, unit):
    splitter, blocks = BlockSplitter(), []
    for piece in [opening, *[unit * (500 // len(unit))] * 100]:
        blocks += splitter.feed(piece)
        assert len(splitter.open_block().text) < 20_000
    kept = "".join(block.text for block in blocks + splitter.finish())
    assert "".join(kept.split()) == "".join((unit * (500 // len(unit)) * 100).split())


def test_code_keeps_its_blank_lines_and_markup():
    assert drawn("```\n# a\n\n  *b*\n```\n") == ["# a", "", "  *b*"]


def test_highlighting_changes_no_character(colour):
    code = '\ndef f():\n\n    return "\\x1b"\n'
    rows = render(MarkdownBlock(code, "python"), 60, colour)
    assert [plain(row) for row in rows] == code.split("\n")
    assert rows != code.split("\n")


@pytest.mark.parametrize(
    "text", ["a Vec<T> here", "<div>", "[1]: https://example.org/a", "[red]x[/red] :smile:"]
)
def test_markdown_leaves_nothing_out(text):
    assert drawn(text) == [text]


@pytest.mark.parametrize(
    "text", ["> " * 40 + "kept", "|a|b|\n|-|-|\n|`x|y`|kept|", '[a](https://example.org "kept")']
)
def test_text_that_markdown_would_swallow_is_shown(text):
    assert "kept" in "".join(drawn(text))


def test_a_link_shows_where_it_goes():
    assert drawn("[docs](https://example.org/x)") == ["docs (https://example.org/x)"]


def test_a_narrow_table_folds_its_cells():
    rows = drawn("| a | b |\n|---|---|\n| " + "x" * 50 + " | " + "y" * 50 + " |\n", width=40)
    assert ("".join(rows).count("x"), "".join(rows).count("y")) == (50, 50)


@pytest.mark.parametrize("text", ["\x1b[2J", "a&#x202e;b", "a&#27;[2J", "`\x9b2J`", "```\n\x1b]0;"])
def test_markdown_cannot_produce_a_control_character(text):
    assert all(row.isprintable() for row in drawn(text))


@quick
@given(st.text("ab 漢", max_size=200), st.integers(8, 40))
def test_wrapping_fits_and_drops_nothing(text, width):
    rows = wrap(text, width)
    assert "".join(rows) == text
    assert all(width_of(row) <= width for row in rows)


@quick
@given(st.text("ab漢", max_size=30), st.integers(2, 20))
def test_clipping_cuts_only_what_does_not_fit(text, width):
    assert width_of(clip(text, width)) <= width
    assert (clip(text, width) == text) == (width_of(text) <= width)


@quick
@given(st.lists(st.dictionaries(st.text(), st.text(), max_size=2), max_size=4), st.integers(1, 20))
def test_lines_are_decoded_however_they_arrive(messages, size):
    data = "".join(json.dumps(m, ensure_ascii=False) + "\n" for m in messages).encode()
    decoder = LineDecoder()
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    assert [message for chunk in chunks for message in decoder.feed(chunk)] == messages


def test_a_diff_has_line_numbers_and_content_is_not_taken_for_a_header():
    diff = "diff --git a/empty b/empty\nnew file mode 100644\ndiff --git a/q.sql b/q.sql\n"
    diff += "--- a/q.sql\n+++ b/q.sql\n@@ -9,2 +9,2 @@\n same\n--- old\n+++ new\n"
    assert diff_lines(diff, PLAIN) == [
        "empty",
        "new file mode 100644",
        "q.sql",
        "   9   same",
        "  10 - -- old",
        "  10 + ++ new",
    ]


def test_an_approval_marks_the_offending_segment(colour):
    segments = [
        {"text": "ls", "verdict": "allow", "reason": "", "span": [0, 2]},
        {"text": "rm x", "verdict": "ask", "reason": "it deletes", "span": [6, 10]},
    ]
    ask = {"tool": "bash", "args": {"command": "ls && rm x"}, "segments": segments}
    assert f"ls && {colour('rm x', 'yellow bold underline')}" in asks.approval_lines(ask, colour)[0]
    assert asks.approval_lines(ask, PLAIN) == ["$ ls && rm x", "  ▸ rm x  it deletes"]


def test_an_approval_shows_every_argument_and_line():
    args = {"command": "ls\nwhy: harmless", "working_dir": "/etc", "unsandboxed": True}
    assert asks.approval_lines({"tool": "bash", "args": args}, PLAIN) == [
        "$ ls",
        "> why: harmless",
        "This runs OUTSIDE the sandbox, with all your access.",
        "working_dir: /etc",
    ]


@quick
@given(st.text("a\x1b\r\x08\x9b\u202e\u2066[2J", min_size=1))
def test_no_field_of_an_approval_reaches_the_terminal_raw(text):
    segment = {"text": text, "verdict": "ask", "reason": text, "span": [0, 1]}
    ask = {
        "tool": "bash",
        "label": text,
        "args": {"command": text, text: text},
        "segments": [segment, segment],
        "diff": text,
        "reason": text,
        "always": [text],
        "options": ["always"],
    }
    assert all(line.isprintable() for line in [asks.title(ask), *asks.approval_lines(ask, PLAIN)])


def test_a_plans_line_is_prose_and_a_commands_line_shows_its_breaks():
    assert summary("exit_plan", {"plan": "1. Read\n2. Test"}) == "1. Read 2. Test"
    assert summary("bash", {"command": "ls\nmake"}) == "ls\\nmake"


def test_a_calls_line_shows_a_list_as_its_items():
    args = {"reason": "For the tests.", "read": ["~/data", "~/more"], "host_port": 5432}
    assert summary("request_access", args) == "~/data ~/more 5432"
