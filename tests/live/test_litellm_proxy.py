"""A task through the real LiteLLM proxy, which stands in front of the scripted model."""

import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support.harness import GATEWAY_KEY, payloads, wait_for
from tests.support.scripted_model import Answer, ScriptedModel, call, calls, fail, say, think

pytestmark = [pytest.mark.live, pytest.mark.timeout(1200)]


def installed_proxy():
    """In a virtualenv of its own, as its dependencies clash with fuse's."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    venv = cache / "fuse-tests/litellm-proxy"
    if not (venv / "installed").exists():
        path = f"{Path(__file__).parents[2] / '.tools/bin'}:{os.environ['PATH']}"
        for command in (
            ["venv", "--clear", "--python", sys.executable, venv],
            ["pip", "install", "--python", venv / "bin/python", "litellm[proxy]"],
        ):
            subprocess.run(["uv", "-q", *command], env=os.environ | {"PATH": path}, check=True)
        (venv / "installed").touch()
    return venv / "bin/litellm"


@pytest.fixture(scope="module")
def upstream():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture(scope="module")
def proxy_url(upstream, tmp_path_factory):
    home = tmp_path_factory.mktemp("proxy")
    route = {"model": "openai/scripted", "api_base": upstream.url, "api_key": "upstream-key"}
    claude = route | {"model": "anthropic/claude-sonnet-5-5", "api_base": upstream.url[:-3]}
    routes = {
        "cloud/deepseek-v4-flash": route,
        "my-claude": claude,
        "my-gpt": route | {"model": "openai/gpt-5.6"},
    }
    config = {
        "model_list": [{"model_name": n, "litellm_params": r} for n, r in routes.items()],
        "litellm_settings": {"include_cost_in_streaming_usage": True},
        "general_settings": {"master_key": GATEWAY_KEY},
    }
    (home / "config.yml").write_text(yaml.safe_dump(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [installed_proxy(), "--config", "config.yml", "--host", "127.0.0.1", f"--port={port}"]
    offline = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MODE": "PRODUCTION"}
    environment = {"HOME": str(home), "PATH": os.defpath, **offline}
    with (home / "log").open("w") as log:
        proxy = subprocess.Popen(command, cwd=home, env=environment, stdout=log, stderr=log)

    def is_up():
        assert proxy.poll() is None, (home / "log").read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health/liveliness", trust_env=False)

    try:
        wait_for(is_up, 300)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        proxy.kill()
        proxy.wait()


@pytest.fixture
def proxied(fuse, proxy_url):
    fuse.env["LLM_GATEWAY_URL"] = proxy_url
    return fuse


def test_a_task_reads_edits_and_runs(proxied, upstream):
    (proxied.workspace / "check.sh").write_text("echo $((2 + 3))\n")
    upstream.script(
        calls(call("read_file", path="check.sh"), call("list_directory")),
        call("edit_file", path="check.sh", old_string="+", new_string="*"),
        call("bash", command="sh check.sh"),
        say("It prints 6."),
    )
    events = proxied.events("--approve-all", "make it multiply")
    assert [result["is_error"] for result in payloads(events, "tool.result")] == [False] * 4
    assert upstream.requests[-1]["messages"][-1]["content"].strip() == "6"
    assert payloads(events, "loop.finished")[0]["content"] == "It prints 6."
    assert upstream.headers[-1]["authorization"] == "Bearer upstream-key"


@pytest.fixture(params=["chat my-claude", "messages my-claude", "responses my-gpt"])
def thinker(request, proxied, upstream):
    """The proxy speaks Anthropic's or OpenAI's own API to the scripted model."""
    api, name = request.param.split()
    proxied.configure(models={"default": "mine", "mine": {"id": name, "api": api}})
    upstream.violations.clear()
    return proxied


def test_thinking_goes_back_until_the_prompt_changes(thinker, upstream):
    upstream.script(calls(think("Let me look."), call("list_directory")), say("One."), say("Two."))
    first, second = payloads(thinker.events("go"), "model.call.end")
    assert first["thinking"] == "Let me look."
    assert "Let me look." in json.dumps(upstream.requests[-1])
    assert second["cached_tokens"] > 0
    (thinker.workspace / "AGENTS.md").write_text("Use tabs.\n")
    assert thinker.run("--continue", "more").stdout == "Two.\n"
    assert upstream.violations == []


def test_the_proxys_cost_stops_a_run(thinker, upstream):
    upstream.script(call("list_directory"))
    assert "this run has cost" in thinker.run("--max-cost", "0.00001", "go", code=1).stderr


def test_a_filtered_reply_fails_and_its_call_does_not_run(thinker, upstream):
    upstream.script(calls(call("bash", command="touch made"), finish_reason="content_filter"))
    assert "refused" in thinker.run("--approve-all", "go", code=1).stderr
    assert list(thinker.workspace.iterdir()) == []


def test_arguments_cut_short_do_not_run(proxied, upstream):
    cut = Answer(tool_calls=(("bash", '{"command": "touch made'),), finish_reason="length")
    upstream.script(cut, say("Sorry."))
    (result,) = payloads(proxied.events("--approve-all", "go"), "tool.result")
    assert result["is_error"]
    assert list(proxied.workspace.iterdir()) == []


def test_a_wrong_key_and_an_unknown_model_are_named(proxied):
    wrong = proxied.run("go", env={"LLM_GATEWAY_KEY": "sk-wrong-0123456789"}, code=1).stderr
    assert "key is the likely cause" in wrong
    assert "Check the model's `id`" in proxied.run("--model", "kimi", "go", code=1).stderr


def test_overflow_is_recognised_through_the_proxy(proxied, upstream):
    upstream.respond(lambda request: fail(400, "This model's maximum context length is 8 tokens"))
    assert "context_window" in proxied.run("go", code=1).stderr
