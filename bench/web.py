"""What web_fetch's protections cost, against a bare download and extraction of the same page."""

import itertools
import statistics
import tempfile
import time
from pathlib import Path

import anyio
import httpx
import trafilatura

from bench.report import figure
from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.principal import LOCAL_USER
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import CallContext
from fuse_daemon.features.web.extension import Web
from tests.support.web_site import WebSite, page

RUNS = 40
PARAGRAPHS = "".join(f"<p>Paragraph {n}: {'some more words ' * 20}</p>" for n in range(120))


async def measure(site, folder):
    site.pages["/robots.txt"] = page("User-agent: *\nDisallow: /private\n", "text/plain")
    site.pages["/page"] = page(f"<html><body><article>{PARAGRAPHS}</article></body></html>")
    config = Config.model_validate({"research": {"private_hosts": [site.host]}})
    urls = (f"{site.url}/page?{number}" for number in itertools.count())

    async with anyio.create_task_group() as tasks, httpx.AsyncClient(trust_env=False) as client:
        folders = [folder] * 4
        web = Web(LoopContext("b", LOCAL_USER, config, {}, *folders, Secrets(), None, None, tasks))

        async def guarded(url):
            return (await web.tools()[1].run({"url": url}, CallContext("call"))).text

        async def bare(url):
            return trafilatura.extract((await client.get(url)).content, output_format="markdown")

        async def timed(fetch, url):
            started = time.perf_counter()
            assert "Paragraph 119" in await fetch(url)
            return time.perf_counter() - started

        first = await timed(guarded, next(urls))
        samples = []
        for url in itertools.islice(urls, RUNS):
            samples.append([await timed(fetch, url) for fetch in (bare, guarded, guarded)])
        await web.aclose()

    plain, fresh, cached = map(statistics.median, zip(*samples, strict=True))
    for name, seconds in (("first page", first), ("later page", fresh), ("cached page", cached)):
        detail = f"{seconds * 1000:.1f} ms against {plain * 1000:.1f} ms"
        figure(f"web_fetch, {name} / bare download and extraction", seconds / plain, detail=detail)


if __name__ == "__main__":
    with WebSite() as site, tempfile.TemporaryDirectory() as folder:
        anyio.run(measure, site, Path(folder))
