"""The docs and the threat model point only at what exists."""

import re
from pathlib import Path

import pytest

from fuse_daemon.core import payloads

ROOT = Path(__file__).parent.parent
THREATS = sorted(path for path in ROOT.glob("threat_model/*.md") if path.name != "README.md")
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("threat_model/*.md")])
NAMED_TEST = re.compile(r"`(tests/[\w/]+\.py)::(\w+)")


@pytest.mark.parametrize("page", THREATS, ids=lambda page: page.name)
def test_each_threat_names_a_test_that_exists(page):
    rows = [line for line in page.read_text().splitlines() if line.startswith("|")][2:]
    assert rows
    for row in rows:
        cells = re.split(r"(?<!\\)\|", row)[1:-1]
        assert len(cells) == 4, f"not a threat, its defence, its test and the remaining risk: {row}"
        assert NAMED_TEST.search(cells[2]), f"the third cell names no test: {row}"
        named = NAMED_TEST.findall(row)
        for file, name in named:
            assert f"def {name}(" in (ROOT / file).read_text(), f"{file} has no {name}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_events_page_lists_every_kind():
    page = (ROOT / "docs/events.md").read_text()
    assert [kind for kind in payloads._KINDS if kind and f"`{kind}`" not in page] == []


def test_the_indexes_list_every_page():
    for index, pages in (
        ("README.md", ROOT.glob("docs/*.md")),
        ("threat_model/README.md", THREATS),
    ):
        text = (ROOT / index).read_text()
        assert [page.name for page in pages if not re.search(rf"[(/]{page.name}\)", text)] == []


def test_the_trusted_path_is_about_as_long_as_stated():
    section = (ROOT / "docs/architecture.md").read_text().split("## The trusted path")[1]
    parts = re.split(r"\*\*([\d,]+) lines\*\*", section.split("\n## ")[0])[1:]
    assert parts
    files = set()
    for stated, table in zip(parts[::2], parts[1::2], strict=True):
        for folder, names in re.findall(r"^\| `(\S+)` \| (.+?) \|", table, re.M):
            for name in re.findall(r"`(\S+)`", names):
                found = set((ROOT / folder).glob(name))
                assert found, f"{folder}{name}"
                files |= found
        lines = sum(file.read_text().count("\n") for file in files)
        assert lines == pytest.approx(int(stated.replace(",", "")), rel=0.15)
