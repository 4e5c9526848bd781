"""Where a request goes, and with whose key."""

import json
import os
import ssl
import subprocess
from base64 import b64encode

import pytest
from msgspec.structs import replace

from fuse_daemon.core.config.load import load_config
from fuse_daemon.core.config.sections.models import Gateway
from fuse_daemon.core.errors import BadRequest
from fuse_daemon.core.secrets import Secrets
from fuse_daemon.services.models.base import ModelError, NoModelConfigured, UserMessage
from fuse_daemon.services.network import Upstream
from tests.support.model_calls import ask
from tests.support.scripted_model import DONE, ScriptedModel, delta, fail, raw, say

pytestmark = pytest.mark.anyio
KEY = "sk-gateway-1234"


async def open_unconfigured(open_model, default_url):
    loaded = load_config(open_model.home, None, {})
    gateway = Gateway()
    vars(gateway)["url"] = default_url  # as if it were the default
    loaded = replace(loaded, config=loaded.config.model_copy(update={"gateway": gateway}))
    return await open_model.router.open("", loaded, {"OPENAI_API_KEY": KEY}, Secrets())


async def test_with_nothing_configured_a_listing_default_gateway_is_used(server, open_model):
    model = await open_unconfigured(open_model, server.url)
    assert model.info.id == "cloud/deepseek-v4-flash"


async def test_a_key_in_the_environment_does_not_choose_its_provider(
    server, open_model, dead_address
):
    server.models = []
    for url in (f"http://{dead_address}/v1", server.url, f"{server.url}/not-a-gateway"):
        with pytest.raises(NoModelConfigured, match="fuse init"):
            await open_unconfigured(open_model, url)


@pytest.mark.parametrize("ending", ["/", "/chat/completions", "?api-version=1"])
async def test_the_url_may_be_written_as_people_paste_it(server, open_model, ending):
    server.script(say("hi"))
    model = await open_model(gateway={"url": server.url + ending})
    assert (await model.complete(ask())).message.content == "hi"


async def test_the_gateway_key_stays_with_the_gateway(open_model):
    with ScriptedModel() as other:
        other.respond(lambda request: say("hi"))
        for alias in ({}, {"api_key_env": "OTHER"}):
            model = await open_model(
                gateway={"key": KEY}, environment={"OTHER": "its-own"}, api_base=other.url, **alias
            )
            await model.complete(ask())
    assert [headers.get("authorization") for headers in other.headers] == [None, "Bearer its-own"]


async def test_keys_come_from_the_client_not_the_daemon(server, open_model, monkeypatch):
    monkeypatch.setenv("LLM_GATEWAY_KEY", "the-daemons")
    monkeypatch.setenv("OTHER", "the-daemons")
    server.respond(lambda request: say("hi"))
    for key in ("first", "second"):
        await (await open_model(environment={"LLM_GATEWAY_KEY": key})).complete(ask())
    assert [h["authorization"] for h in server.headers] == ["Bearer first", "Bearer second"]
    with pytest.raises(ModelError, match="OTHER, which is not set"):
        await open_model(api_key_env="OTHER")


async def test_a_redirect_is_not_followed(server, open_model):
    with ScriptedModel() as other:
        server.script(fail(307, headers={"location": f"{other.url}/chat/completions"}))
        with pytest.raises(ModelError, match="redirects elsewhere"):
            await (await open_model()).complete(ask())
    assert other.requests == []


async def test_the_clients_proxy_is_used(server, open_model):
    server.script(say("hi"))
    model = await open_model(
        gateway={"url": "http://gateway.invalid/v1"},
        environment={"HTTP_PROXY": f"me:p%40ss@127.0.0.1:{server.port}"},
    )
    await model.complete(ask())
    assert server.headers[0]["host"] == "gateway.invalid"
    assert server.headers[0]["proxy-authorization"] == f"Basic {b64encode(b'me:p@ss').decode()}"


@pytest.mark.parametrize("value", ["ftp://me:hush@127.0.0.1", "me:hush@127.0.0.1:99999", "http://"])
async def test_a_malformed_proxy_is_named_without_its_password(open_model, value):
    model = await open_model(api_base="http://gateway.invalid", environment={"ALL_PROXY": value})
    with pytest.raises(ModelError, match="ALL_PROXY cannot be used") as caught:
        await model.complete(ask())
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "no_proxy", "proxied"),
    [
        ("https://llm.example.com", "other.com", True),
        ("https://llm.example.com", "other.com, .example.com", False),
        ("https://llm.example.com:8443", "llm.example.com:8443", False),
        ("https://llm.example.com", "*", False),
        ("https://localhost:4000", "", False),
        ("https://[::1]:4000", "", False),
        ("http://llm.example.com", "", False),
    ],
)
def test_proxy_rules(url, no_proxy, proxied):
    environment = {"https_proxy": "http://proxy:3128", "NO_PROXY": no_proxy}
    assert bool(Upstream.of(url, environment).proxy) is proxied


async def test_a_certificate_must_be_one_that_the_client_trusts(open_model, tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext"
    names = ["subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with ScriptedModel(tls=tls) as secure:
        secure.script(say("hi"))
        with pytest.raises(ModelError, match=r"CERTIFICATE_VERIFY_FAILED.*SSL_CERT_FILE"):
            await (await open_model(api_base=secure.url)).complete(ask())
        trust = {"SSL_CERT_FILE": str(certificate)}
        await (await open_model(api_base=secure.url, environment=trust)).complete(ask())
    assert len(secure.requests) == 1


async def test_one_connection_serves_call_after_call(server, open_model):
    server.respond(lambda request: say("hi"))
    for _ in range(3):
        await (await open_model()).complete(ask())
    assert server.connections_made == 1


async def test_cost_comes_from_the_litellm_header(server, open_model):
    server.script(raw(delta(content="a"), DONE, headers={"x-litellm-response-cost": "0.002"}))
    assert (await (await open_model()).complete(ask())).cost_usd == 0.002


async def test_the_trace_holds_each_exchange_and_no_key(server, open_model, tmp_path):
    path = tmp_path / "trace.jsonl"
    path.touch(0o644)
    server.script(fail(500, f"echo {KEY}", {"retry-after": "0"}), say("hi"))
    model = await open_model(gateway={"key": KEY}, trace=path)
    await model.complete(ask(UserMessage(f"my key is {KEY}")))
    entries = [json.loads(line) for line in path.read_text().splitlines()]
    assert [(entry["kind"], entry.get("status")) for entry in entries] == [
        ("request", None),
        ("response", 500),
        ("request", None),
        ("response", 200),
    ]
    assert entries[0]["body"]["messages"][1]["content"] == "my key is [redacted]"
    assert '"content": "hi"' in entries[3]["body"]
    assert KEY not in path.read_text()
    assert path.stat().st_mode & 0o777 == 0o600


async def test_the_trace_is_never_written_through_a_link(server, open_model, tmp_path):
    path, other = tmp_path / "trace.jsonl", tmp_path / "other"
    other.touch()
    server.script(say("hi"))
    model = await open_model(trace=path)
    path.unlink()
    path.symlink_to(other)
    await model.complete(ask())
    with pytest.raises(BadRequest, match="it is a link"):
        await open_model(trace=path)
    assert other.read_text() == ""


@pytest.mark.parametrize("name", ["missing/trace", ".", "pipe"])
async def test_a_trace_that_cannot_be_written_is_refused_at_the_start(open_model, tmp_path, name):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BadRequest, match="Cannot write the trace"):
        await open_model(trace=tmp_path / name)
