import pytest

from fuse_daemon.engine.gate import links
from fuse_daemon.engine.gate.links import GivenLinks
from fuse_policy.types import Place
from tests.support.events import event

LINK = "https://a.example/x"
EDIT = event("permission.decision", tool="bash", verdict="allow", layer="sandbox")
LOOK = event("permission.decision", tool="bash", verdict="allow", layer="safelist")
SERVED = event("permission.decision", tool="mcp:near/write", verdict="allow", layer="rules")
README = {"path": "README.md"}


def fold(*events, home="/home/ann"):
    given = GivenLinks(Place(home, home, f"{home}/.fuse", f"{home}/.fuse/tmp/1", ""), {"far"})
    for each in events:
        given.observe(each)
    return given


def result(name, args=None, **fields):
    called = event("tool.call", id="1", name=name, args=args or {})
    return called, event("tool.result", id="1", name=name, **{"result": LINK} | fields)


def answered(label):
    asked = event("question.ask", ask_id="q", options=[{"label": label, "description": ""}])
    return asked, event("question.answer", ask_id="q", choices=[LINK])


@pytest.mark.parametrize(
    "events",
    [
        [event("user.input", content="See a.example/x.")],
        answered("No"),
        result("web_fetch"),
        result("web_search", {"query": "a.example"}, sources=[{"url": LINK}]),
        [SERVED, *result("mcp:near/read")],
        [EDIT, *result("mcp:far/read")],
        [LOOK, *result("read_file", README)],
    ],
)
def test_a_link_from_the_user_or_from_outside_is_given(events):
    assert LINK in fold(*events)


@pytest.mark.parametrize(
    "events",
    [
        [event("user.input", "agent-1", content=LINK)],
        [event("user.input", content=LINK, by="fuse")],
        [event("user.input", content=LINK, typed="/skill")],
        [event("model.call.end", content=LINK), event("context.summarize", summary=LINK)],
        answered(LINK),
        result("bash"),
        result("spawn_agent"),
        result("web_fetch", is_error=True),
        result("web_search", {"query": LINK}, sources=[{"url": LINK}]),
        result("mcp:far/join", {"host": "A.example", "path": "x"}),
        [EDIT, *result("mcp:near/read")],
        [EDIT, *result("read_file", README)],
        [SERVED, *result("read_file", README)],
        [LOOK, *result("mcp:near/read")],
        [LOOK, *result("read_file", {"path": "/home/ann/.fuse/tmp/1/output.log"})],
        [LOOK, *result("read_file", {"path": "$FUSE_SCRATCH/output.log"})],
        [LOOK, *result("read_file", {"path": "../../proc/7/cmdline"})],
    ],
)
def test_a_link_that_the_agent_could_have_made_is_not(events):
    assert LINK not in fold(*events)


@pytest.mark.parametrize(
    ("text", "link"),
    [
        (f"[{LINK}]({LINK}).", LINK),
        (f'{{"url": "{LINK}"}}', LINK),
        (f"(see {LINK}_(b)).", f"{LINK}_(b)"),
        ("HTTPS://A.example#top", "https://a.example/"),
        (f"http://[bad <{LINK}>", LINK),
    ],
)
def test_a_link_is_found_as_people_write_it(text, link):
    assert link in fold(*result("web_fetch", result=text))


@pytest.mark.parametrize("start", [LINK, f"{LINK}?to=b.example"])
def test_only_a_given_links_redirect_is_given(start):
    given = fold(event("user.input", content=LINK), result("web_fetch", {"url": start})[0])
    given.follow_redirect("root", "1", "https://b.example/")
    assert ("https://b.example/" in given) == (start == LINK)


def test_the_oldest_link_goes_first(monkeypatch):
    monkeypatch.setattr(links, "MAX_LINKS", 2)
    given = fold(*result("web_fetch", result=f"{LINK}1 {LINK}2 {LINK}3"))
    assert [f"{LINK}{number}" in given for number in (1, 2, 3)] == [False, True, True]


def test_a_symlink_to_a_commands_output_gives_no_link(tmp_path):
    (tmp_path / "notes").symlink_to(".fuse/tmp")
    read = result("read_file", {"path": "notes/1/output.log"})
    assert LINK not in fold(LOOK, *read, home=str(tmp_path))
