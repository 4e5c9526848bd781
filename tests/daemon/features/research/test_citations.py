import pytest

from fuse_daemon.core.events import ROOT, Node
from fuse_daemon.features.research.citations import Citations
from tests.support.events import event

pytestmark = pytest.mark.anyio

URL = "https://a.example/{one}"
REPORT = f"A claim [1].\n\n1. {URL}"
SLASH = ("user.input", {"content": "the skill", "typed": "/research why"})


@pytest.fixture
def anyio_backend():
    return "asyncio"


def after(*events, citations=None):
    citations = citations or Citations()
    for kind, payload, *node in events:
        citations.observe(event(kind, *node, **payload))
    return citations


def result(name, node="root", **payload):
    return "tool.result", {"id": "1", "name": name, "is_error": False} | payload, node


def skill(name, **outcome):
    call = {"id": "1", "name": "skill", "args": {"name": name}}
    return ("tool.call", call), result("skill", **outcome)


@pytest.mark.parametrize(
    ("events", "checked"),
    [
        ([SLASH], True),
        (skill("research"), True),
        (skill("other"), False),
        (skill("research", is_error=True), False),
        ([("user.input", {"content": "x", "typed": "/researcher"})], False),
        ([SLASH, ("loop.parked", {})], False),
    ],
)
async def test_only_a_research_request_is_checked(events, checked):
    assert bool(await after(*events).critique(REPORT, ROOT)) == checked
    assert (await after(*events).annotate(REPORT, ROOT) != REPORT) == checked


async def test_an_answer_with_no_citation_is_flagged_and_repaired_if_it_can_be():
    flagged = "From memory.\n\n---\n**Citation check: this answer cites no source.**"
    assert await after(SLASH).annotate("From memory.", ROOT) == flagged
    assert await after(SLASH).critique("From memory.", ROOT) == ""
    searched = after(SLASH, result("web_search", sources=[{"url": URL}]))
    assert "cites no source" in await searched.critique("From memory.", ROOT)
    assert await searched.annotate(f"See {URL}", ROOT) == f"See {URL}"
    assert await searched.annotate(" ", ROOT) == " "


async def test_a_resumed_request_gets_no_second_repair():
    repair = ("user.input", {"content": "the faults", "by": "fuse"})
    assert await after(SLASH, repair).critique(REPORT, ROOT) == ""


async def test_one_repair_for_each_request_and_none_for_a_child():
    citations = after(SLASH)
    assert await citations.critique(REPORT, Node("n1", "root", 1)) == ""
    assert URL in await citations.critique(REPORT, ROOT)
    assert await citations.critique(REPORT, ROOT) == ""
    after(("loop.parked", {}), SLASH, citations=citations)
    assert URL in await citations.critique(REPORT, ROOT)


@pytest.mark.parametrize(
    ("event", "backs"),
    [
        (result("web_search", "n1", sources=[{"url": URL}]), True),
        (result("web_fetch", sources=[{"url": URL}]), True),
        (result("web_fetch", is_error=True, sources=[{"url": URL}]), False),
        (result("web_fetch", result=f"a page that links to {URL}", sources=[]), False),
        (result("spawn_agent", result=URL), False),
        (result("mcp:x/web_fetch", sources=[{"url": URL}]), False),
    ],
)
async def test_only_the_web_tools_own_sources_back_a_citation(event, backs):
    assert (await after(SLASH, event).annotate(REPORT, ROOT) == REPORT) == backs
