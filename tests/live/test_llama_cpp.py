"""All three APIs against llama.cpp's server and a real model. Needs `llama-server` on PATH."""

import os
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest
from huggingface_hub import snapshot_download

from fuse_daemon.services.models.base import (
    AssistantMessage,
    ContextOverflow,
    ModelError,
    Request,
    ToolCall,
    ToolMessage,
    ToolSpec,
    UserMessage,
)
from fuse_daemon.services.models.router import ModelRouter
from tests.support import harness
from tests.support.harness import payloads, wait_for
from tests.support.model_calls import Opener, Watcher
from tests.support.scripted_model import APIS

pytestmark = [pytest.mark.live, pytest.mark.timeout(1800), pytest.mark.parametrize("api", APIS)]
HERE = Path(__file__).parent
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEY = "sk-llama-0123456789"
WINDOW = 4096


def converted_model():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = cache / "fuse-tests/smollm2-135m.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        folder = snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
        convert = ["uv", "-q", "run", "--no-project", "--isolated", "--with", "gguf"]
        subprocess.run([*convert, HERE / "write_gguf.py", folder, f"{path}.part"], check=True)
        os.rename(f"{path}.part", path)
    return path


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    program = shutil.which("llama-server")
    assert program, "Install llama.cpp, which conda-forge has."
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program, "-m", converted_model(), "--host", "127.0.0.1", "--port", str(port)]
    command += ["--jinja", "--chat-template-file", HERE / "tool_chat.jinja", "--api-key", KEY]
    command += f"--ctx-size {WINDOW} --parallel 1 --threads 1 --temp 0".split()
    log = tmp_path_factory.mktemp("llama") / "log"
    with log.open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output)

    def is_up():
        assert server.poll() is None, log.read_text()
        with suppress(httpx2.TransportError):
            return httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success

    try:
        wait_for(is_up, 300)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def alias(url, api):
    return {"id": "smol", "api": api, "api_base": url, "api_key_env": "LLAMA_KEY", "max_tokens": 48}


@pytest.fixture
async def open_llama(tmp_path, url, alias):
    async with ModelRouter() as router:
        opener = Opener(router, tmp_path, url)
        yield lambda key=KEY, **more: opener(environment={"LLAMA_KEY": key}, **alias | more)


def test_a_task_is_answered_and_the_next_hits_the_cache(fuse, alias, monkeypatch):
    monkeypatch.setattr(harness, "PATIENCE", 900)
    fuse.env["LLAMA_KEY"] = KEY
    fuse.configure(models={"default": "smol", "smol": alias}, permissions={"disabled": ["*"]})
    (first,) = payloads(fuse.events("What is the capital of France?"), "model.call.end")
    (second,) = payloads(fuse.events("--continue", "And of Italy?"), "model.call.end")
    assert "Paris" in first["content"]
    assert second["cached_tokens"] >= first["input_tokens"] - 1 > 0


@pytest.mark.anyio
async def test_a_call_is_read_and_its_result_goes_back(open_llama, api):
    city = {"type": "string", "enum": ["Paris", "Rome"]}
    schema = {"oneOf": [{"properties": {"city[name]": city}, "required": ["city[name]"]}]}
    tools = [ToolSpec("mcp:sky/weather", "Gives the weather in a city.", schema)]
    # A model this small calls a tool only if it must, and has seen how.
    must = {"tool_choice": {"type": "any"} if api == "messages" else "required"}
    messages = [UserMessage("Weather in Rome?")]
    for number, (seen, following) in enumerate([("Rome", "Paris"), ("Paris", "Rome")] * 2):
        example = ToolCall(f"call{number}", tools[0].name, {"city[name]": seen})
        messages += [
            AssistantMessage("", (example,)),
            ToolMessage(example.id, example.name, "Rain."),
        ]
        messages += [UserMessage(f"Weather in {following}?")]
    reply = await (await open_llama(extra_body=must)).complete(Request("", messages, tools))
    made = reply.message.tool_calls[0]
    assert (made.name, [*made.args]) == ("mcp:sky/weather", ["city[name]"])

    results = [ToolMessage(c.id, c.name, "It is sunny.") for c in reply.message.tool_calls]
    watcher, request = Watcher(), Request("", [*messages, reply.message, *results], tools)
    after = await (await open_llama()).complete(request, watcher)
    assert after.input_tokens > reply.input_tokens + 10
    assert ("".join(watcher.texts), watcher.retries) == (after.message.content, [])


@pytest.mark.anyio
async def test_failures_are_named(open_llama):
    with pytest.raises(ModelError, match="key is the likely cause"):
        await (await open_llama("sk-wrong-0123")).complete(Request("", [UserMessage("Hi")]))
    with pytest.raises(ContextOverflow):
        await (await open_llama()).complete(Request("", [UserMessage("one two " * WINDOW)]))


@pytest.mark.anyio
async def test_a_text_model_goes_on_without_an_image(open_llama):
    watcher, question = Watcher(), UserMessage("Say hello.", ("data:image/png;base64,AAAA",))
    reply = await (await open_llama()).complete(Request("", [question]), watcher)
    assert reply.message.content
    assert watcher.notices == ["`main` refuses images, so it gets text only."]
