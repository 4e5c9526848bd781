import os
import signal
from pathlib import Path

import anyio
import psutil
import pytest

from fuse_daemon.features.web import parser
from tests.support.web_site import article, page

pytestmark = pytest.mark.anyio


@pytest.fixture
async def tools(open_web, site, monkeypatch):
    """With the parser already running."""
    monkeypatch.setenv("SOME_API_KEY", "a-known-secret")
    site.pages |= {f"/{n}": page(article(f"Page {n}", "Some words to read")) for n in "123"}
    opened = open_web()
    await opened.fetch(f"{site.url}/1")
    return opened


def workers():
    children = psutil.Process().children(recursive=True)
    running = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    return [
        c for c in running if c.cmdline()[2:4] == ["-m", "fuse_daemon.features.web.parser_worker"]
    ]


async def test_one_confined_parser_serves_a_request(tools, site, tmp_path):
    (worker,) = workers()
    await tools.fetch(f"{site.url}/2")
    assert workers() == [worker]
    assert "a-known-secret" not in worker.environ().values()
    assert os.readlink(f"/proc/{worker.pid}/ns/net") != os.readlink("/proc/self/ns/net")
    root = Path(f"/proc/{worker.pid}/root")
    assert (root / "usr").exists()
    assert not (root / tmp_path.relative_to("/")).exists()
    assert worker.rlimit(psutil.RLIMIT_AS) == (1 << 30, 1 << 30)
    await tools.web.end_request()
    assert workers() == []
    assert "Page 3" in await tools.fetch(f"{site.url}/3")


async def test_a_crashed_parser_is_replaced(tools, site):
    workers()[0].kill()
    assert "The page parser stopped" in await tools.error("web_fetch", url=f"{site.url}/2")
    assert "Page 2" in await tools.fetch(f"{site.url}/2")


async def test_a_stuck_parser_is_replaced(tools, site, monkeypatch):
    workers()[0].send_signal(signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr(parser, "SECONDS", 0.2)
        assert "took over 0.2 s" in await tools.error("web_fetch", url=f"{site.url}/2")
    assert "Page 3" in await tools.fetch(f"{site.url}/3")


async def test_a_cancelled_page_does_not_answer_for_the_next(tools, site):
    workers()[0].send_signal(signal.SIGSTOP)
    with anyio.move_on_after(1):
        await tools.fetch(f"{site.url}/2")
    for worker in workers():
        worker.send_signal(signal.SIGCONT)
    assert "Page 3" in await tools.fetch(f"{site.url}/3")


async def test_with_the_sandbox_off_the_parser_still_gets_no_secret(open_web, site, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "a-known-secret")
    site.pages["/"] = page("words", "text/plain")
    assert "words" in await open_web(sandbox={"enabled": False}).fetch(site.url)
    assert "a-known-secret" not in workers()[0].environ().values()
