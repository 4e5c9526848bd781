import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuse_daemon.features.research.report import faults, source_key

A, B = "https://a.example/one", "https://b.example/wiki/K%C3%B6ln_(Stadt)"
FAKE = "https://a.example/one/invented"
BACKED = {source_key(A), source_key(B)}
UNBACKED = "was neither fetched nor returned by a search in this run."

LISTS = [
    "## Sources\n1. One - {0}\n2. Two - {1}",
    "**References:**\r\n\r\n[1] One, {0}.\r\n\r\n[2] Two ({1})",
    "Sources\n- [1] [One]({0})\n- [2] [{1}]({1})",
    "### Sources\n1) **One**\n   <{0}>\n2) Two\n\n   `{1}`",
    "[^1]: {0}\n[^2]: {1}",
    "## Sources\n**[1]** {0}\n#### Papers\n**[2]** *{1}*",
    "## Sources\n| # | URL |\n|---|---|\n| 1 | {0} |\n| 2 |{1}|",
    "## Quellen\n1. Eins {0}\n2. Zwei {1}\n\nWeiter:\n1. Testen",
    "## 出典\n【1】{0}。\n【2】{1}、参照",
]


@pytest.mark.parametrize("sources", LISTS)
def test_source_lists_as_models_write_them(sources):
    body = "# Report\n\n1. First [1].\n2. Second[2][1].\n3. Third [1, 2].\n\n"
    assert faults(body + sources.format(A, B), BACKED) == []
    assert faults(body + sources.format(A, FAKE), BACKED) == [f"Source [2] {FAKE} {UNBACKED}"]
    assert faults("See [3]. " + body + sources.format(A, B), BACKED) == [
        "Marker [3] has no entry in the numbered source list."
    ]


@pytest.mark.parametrize("marker", ["[1, 2]", "[1-2]", "[1\u20132]", "[^2]", "【2】", "\\[2\\]"])
def test_marker_styles(marker):
    (fault,) = faults(f"A claim {marker}.\n\n1. {A}", BACKED)
    assert fault.startswith("Marker [2]")


@pytest.mark.parametrize(
    "url",
    [
        "http://A.EXAMPLE/one/",
        "https://a.example/one#part",
        "https://b.example/wiki/Köln_(Stadt)",
        "https://b.example/wiki/Köln\\_%28Stadt%29",
    ],
)
def test_another_spelling_of_a_page_is_backed(url):
    assert faults(f"x [1]\n\n1. {url}", BACKED) == []


@pytest.mark.parametrize(
    "url", ["https://a.example/", f"{A}?page=2", f"{A}x", "https://a.example@evil.example/one"]
)
def test_a_nearby_page_is_not(url):
    assert faults(f"x [1]\n\n1. {url}", BACKED) == [f"Source [1] {url} {UNBACKED}"]


def test_a_source_needs_a_url():
    report = f"x [1][2]\n\n## Sources\n1. {A}\n2. Common knowledge"
    assert faults(report, BACKED) == ["Source [2] has no URL."]


@pytest.mark.parametrize(
    "report",
    [
        f"As shown [1]({FAKE}).",
        f"Sources:\n- {FAKE}",
        f"x [1]\n\n## Sources\n1. {A}\n\nMore: {FAKE}",
        f"```\nnever closed\n{FAKE}",
        f"```markdown\nSee {FAKE}\n```",
    ],
)
def test_a_link_outside_the_list_is_checked_too(report):
    assert faults(report, BACKED) == [f"The link {FAKE} {UNBACKED}"]


def test_code_and_years_are_not_citations():
    report = f"In [2024], `row[7]` and `{FAKE}` [1].\n```py\nx[9] = '{FAKE}'\n```\n\n1. {A}"
    assert faults(report, BACKED) == []


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"[]()1-,. \n#*|", "Sources", "http://", "a.example", A])))
def test_no_surrounding_prose_hides_an_invented_source(pieces):
    noise = "".join(pieces)
    found = faults(f"{noise}\n\n1. {FAKE}\n\n{noise}", BACKED)
    assert any(FAKE in fault for fault in found)
