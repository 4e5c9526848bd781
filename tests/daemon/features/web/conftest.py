import ssl
import subprocess

import anyio
import pytest
from msgspec.structs import replace

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.errors import FuseError
from fuse_daemon.core.principal import Principal
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.engine.context import LoopContext
from fuse_daemon.engine.tool import CallContext, Ruling
from fuse_daemon.features.web.extension import Web
from tests.support.web_site import WebSite


class Tools:
    """The web tools of one loop. Its gate records each step and refuses those in `refused`."""

    def __init__(self, context):
        self.reviewed = []
        self.refused = set()
        self.secrets = context.secrets
        self.web = Web(replace(context, review=self._review))
        self.by_name = {tool.name: tool for tool in self.web.tools()}

    async def run(self, name, **args):
        tool = self.by_name[name]
        return await tool.run(tool.check(args), CallContext("call-1"))

    async def fetch(self, url):
        return (await self.run("web_fetch", url=url)).text

    async def error(self, name, **args):
        with pytest.raises(FuseError) as caught:
            await self.run(name, **args)
        return str(caught.value)

    async def _review(self, tool, args, call):
        self.reviewed.append(args["url"])
        return Ruling(args["url"] not in self.refused, "the user said no")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def site():
    with WebSite() as server:
        yield server


@pytest.fixture
def other_site():
    with WebSite() as server:
        yield server


@pytest.fixture
def identity(tmp_path):
    """A server's TLS context for `a.invalid`, and its certificate's file."""
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a.invalid"
    names = ["-addext", "subjectAltName=DNS:a.invalid"]
    files = ["-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls, certificate


@pytest.fixture
async def open_web(site, tmp_path):
    opened = []

    def open_tools(environment=None, sandbox=None, **research):
        settings = {"research": {"private_hosts": [site.host]} | research, "sandbox": sandbox or {}}
        context = LoopContext(
            "loop",
            Principal("_default", "local"),
            Config.model_validate(settings),
            environment or {},
            *[tmp_path] * 4,
            secrets=Secrets(),
            review=None,
            emit=None,
            tasks=tasks,
        )
        opened.append(Tools(context))
        return opened[-1]

    async with anyio.create_task_group() as tasks:
        yield open_tools
        for tools in opened:
            await tools.web.aclose()
