"""The real proxy, broker and policy, with no sandbox. The test writes the client's bytes."""

import ssl
from contextlib import suppress
from types import SimpleNamespace

import anyio
import h11
import pytest
from anyio.abc import SocketAttribute
from anyio.streams.tls import TLSStream

from fuse_daemon.engine.tool import Ruling
from fuse_policy.judge import judge
from fuse_policy.types import Call, Mode, Place, Settings, Verdict
from fuse_sandbox.egress import proxy
from fuse_sandbox.egress.messages import HttpStream
from fuse_sandbox.egress.relay import BROKEN
from tests.support.tls_site import tls_site

TOKEN = "dummy/token+4f9a1c07e2"


class Rig:
    token, placeholder = TOKEN, "fuse-placeholder-forge"

    def __init__(self, site, mirror):
        self.site, self.mirror = site, mirror
        self.decisions, self.shown, self.says_yes = [], [], False

    async def review(self, tool, args, call):
        decision = judge(Call(tool, args), Settings(Mode.AUTO), Place(*["/nowhere"] * 5))
        self.decisions.append(decision)
        self.shown.append(call.body)
        asked = decision.verdict is Verdict.ASK
        return Ruling(
            self.says_yes if asked else decision.verdict is Verdict.ALLOW, decision.reason
        )

    @property
    def verdicts(self):
        return [decision.verdict for decision in self.decisions]

    async def connect(self, site=None, name="localhost", secure=True):
        stream = await anyio.connect_tcp("127.0.0.1", self.port)
        self.streams.append(stream)
        await stream.send(f"CONNECT {(site or self.site).address} HTTP/1.1\r\n\r\n".encode())
        assert (await stream.receive()).startswith(b"HTTP/1.1 200")
        if not secure:
            return stream
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=self.egress._broker._authority.certificate.decode())
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.check_hostname = name == "localhost"
        return await TLSStream.wrap(
            stream, hostname=name, ssl_context=context, standard_compatible=False
        )

    async def send(self, line, *headers, body=b"", site=None, stream=None, **options):
        """Adds `Host` and `Content-Length`, unless the headers have them."""
        stream = stream or await self.connect(site, **options)
        given = " ".join(f"\n{header.lower()}" for header in headers)
        headers += (f"Host: {(site or self.site).address}",) * ("\nhost:" not in given)
        sized = "\ncontent-length:" in given or "\ntransfer-encoding:" in given
        headers += (f"Content-Length: {len(body)}",) * (bool(body) and not sized)
        await stream.send("\r\n".join([f"{line} HTTP/1.1", *headers, "", ""]).encode() + body)
        reader = HttpStream(stream, serving=False)
        reader.parser.send(h11.Request(method=line.split()[0], target="/", headers=[("Host", "a")]))
        response = await reader.receive_response()
        content = b"".join([chunk async for chunk in reader.body()])
        return SimpleNamespace(
            status=response.status_code, headers=dict(response.headers), body=content
        )


@pytest.fixture
async def rig(project):
    with tls_site(project.root) as site, tls_site(project.root) as mirror:
        both = project.root / "both.pem"
        both.write_bytes(site.ca_file.read_bytes() + mirror.ca_file.read_bytes())
        project.environment |= {"SSL_CERT_FILE": str(both), "FORGE": TOKEN}
        rig = Rig(site, mirror)
        project.review, rig.streams = rig.review, []
        async with project.open(
            credentials={"forge": {"hosts": [site.address], "env": "FORGE"}},
            sandbox={"network": {"read_only": [mirror.address]}},
        ) as loop:
            rig.egress = loop.workspace.egress
            network = rig.egress.network(rig.egress.context.config)

            async def serve(stream):
                with suppress(*BROKEN):
                    async with stream:
                        await proxy.serve(network, await network.guard_for(0), stream)

            async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener:
                rig.port = listener.extra(SocketAttribute.local_port)
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(listener.serve, serve)
                    yield rig
                    for stream in rig.streams:
                        await stream.aclose()
                    tasks.cancel_scope.cancel()
