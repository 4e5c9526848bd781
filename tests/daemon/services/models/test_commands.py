"""`fuse init` and `fuse models`, as installed. No test reaches a default port of this machine."""

import subprocess
import sys

import pytest
import yaml

from tests.support.harness import FUSE, payloads
from tests.support.scripted_model import call, calls, say, think
from tests.support.terminal import Terminal
from tests.support.tiny_model import cache_tiny_model, write_tiny_model

SMALLEST = "HuggingFaceTB/SmolLM2-360M-Instruct"
NO_NETWORK = ["bwrap", "--dev-bind", "/", "/", "--unshare-net"]
BESIDE_A_DEFAULT_GATEWAY = """
import subprocess, sys
from tests.support.scripted_model import ScriptedModel
with ScriptedModel(port=4000) as gateway:
    gateway.models = [sys.argv[1]]
    sys.exit(subprocess.call(sys.argv[2:]))
"""


@pytest.fixture
def fresh(fuse, tmp_path):
    """Nothing is set up, and the only package tool is an npm with a mirror."""
    del fuse.env["LLM_GATEWAY_URL"], fuse.env["LLM_GATEWAY_KEY"]
    npm = tmp_path / "tools/npm"
    npm.parent.mkdir()
    npm.write_text("""#!/bin/sh\necho '"registry": "https://me:token@mirror.example/"'\n""")
    npm.chmod(0o755)
    fuse.env["PATH"] = str(npm.parent)
    return fuse


def saved(fuse):
    return yaml.safe_load((fuse.fuse_home / "config.yml").read_text())


def isolated(*command):
    return ["/usr/bin/env", "PATH=/usr/bin:/bin", *NO_NETWORK, *command]


def run_isolated(fuse, *command):
    return subprocess.run(
        isolated(*command), env=fuse.env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


def terminal(fuse, *args):
    command = isolated("/usr/bin/env", f"PATH={fuse.env['PATH']}", FUSE, *args)
    return Terminal(command, env=fuse.env, cwd=fuse.workspace, columns=200)


def test_models_lists_sorted_aliases_and_marks_the_default(fuse):
    fuse.configure(models={"default": "mine", "mine": {"id": "x/y"}})
    lines = fuse.run("models").stdout.splitlines()
    assert lines == sorted(lines, key=lambda line: line[2:])
    assert [line for line in lines if not line.startswith("  ")] == ["* mine\tx/y"]
    assert "  kimi\tcloud/kimi-k3" in lines


def test_a_chosen_gateway_is_saved_and_used(fresh, model):
    fresh.run("init", "--gateway", model.url)
    model.script(say("It works."))
    assert fresh.run("go").stdout == "It works.\n"
    assert model.requests[0]["model"] == "scripted"
    config = fresh.fuse_home / "config.yml"
    assert config.read_text().startswith("# Settings for fuse.")
    assert config.stat().st_mode & 0o777 == 0o600


def test_choosing_again_keeps_the_rest_of_the_config_and_saves_no_key(fresh):
    config = fresh.fuse_home / "config.yml"
    config.write_text("max_turns: 7  # mine\nsandbox:\n  network:\n    allow: [a.example]\n")
    key = {"ANTHROPIC_API_KEY": "sk-ant-0123456789"}
    fresh.run("init", "--provider", "Anthropic", "--allow-registries", env=key)
    fresh.run("init", "--provider", "anthropic", "--id", "claude-x", env=key)
    assert "max_turns: 7  # mine" in config.read_text()
    assert saved(fresh)["sandbox"]["network"]["allow"] == ["a.example", "mirror.example"]
    assert saved(fresh)["models"] == {
        "default": "anthropic",
        "anthropic": {
            "id": "claude-x",
            "api": "messages",
            "api_base": "https://api.anthropic.com/v1",
            "context_window": 128000,
            "api_key_env": "ANTHROPIC_API_KEY",
        },
    }


def test_ollama_gets_its_best_model_that_stays_on_this_machine(fresh, model):
    model.models = ["nomic-embed-text", "qwen3-coder:480b-cloud", "llama3.1:8b", "qwen3:8b"]
    fresh.run("init", "--ollama", env={"OLLAMA_HOST": f"127.0.0.1:{model.port}"})
    alias = saved(fresh)["models"]["ollama"]
    assert (alias["id"], alias["api_base"]) == ("qwen3:8b", model.url)


def test_ollama_is_asked_for_its_window(fresh, model):
    def init():
        said = fresh.run("init", "--ollama", env={"OLLAMA_HOST": f"127.0.0.1:{model.port}"}).stdout
        return saved(fresh)["models"]["ollama"]["context_window"], said

    window, said = init()
    assert (window, "assumes 4096" in said) == (4096, True)
    loaded = []
    model.endpoints["/api/ps"] = lambda: {"models": loaded}
    model.endpoints["/api/generate"] = lambda: loaded.append(
        {"name": "scripted:latest", "context_length": 65536}
    )
    assert init()[0] == 65536
    loaded.clear()
    model.endpoints["/api/generate"] = lambda: loaded.append(
        {"name": "scripted", "context_length": 4096}
    )
    model.script(say("hi"))
    assert "window of 4096 tokens, not 65536" in fresh.run("go").stderr
    assert "does not fit the 4096 tokens" in fresh.run("word " * 5000, code=1).stderr
    assert all(len(body) < 4 * 4096 for body in model.bodies)
    assert model.requests[0]["max_tokens"] == 1024


@pytest.mark.parametrize(
    ("name", "ending", "header", "member"),
    [("anthropic", "", "x-api-key", "messages"), ("openai", "/v1", "authorization", "input")],
)
def test_a_key_is_all_that_a_task_needs(fresh, model, name, ending, header, member):
    fresh.env[f"{name.upper()}_API_KEY"] = "sk-own-0123456789"
    fresh.run("init", "--provider", name)
    assert saved(fresh)["models"][name]["context_window"] > 200_000
    fresh.env[f"{name.upper()}_BASE_URL"] = f"http://127.0.0.1:{model.port}{ending}"
    model.script(calls(think("Hm."), call("list_directory")), say("It works."))
    events = fresh.events("go")
    assert events[-1]["payload"]["content"] == "It works."
    assert payloads(events, "model.call.end")[-1]["total_cost_usd"] > 0
    assert model.headers[0][header].endswith("sk-own-0123456789")
    assert member in model.requests[0]
    assert not [child for child in fresh.daemon().children() if "litellm" in str(child.cmdline())]
    fresh.run("init", "--provider", name)
    assert f"127.0.0.1:{model.port}" in saved(fresh)["models"][name]["api_base"]


def test_a_gateway_gets_its_best_chat_model(fresh, model):
    model.models = ["*", "text-embedding-3-small"]
    assert "--id MODEL" in fresh.run("init", "--gateway", model.url, code=1).stderr
    model.models += ["babbage-002", "Claude-Sonnet-5"]
    fresh.run("init", "--gateway", model.url)
    assert saved(fresh)["models"] == {"default": "gateway", "gateway": {"id": "Claude-Sonnet-5"}}


def test_choosing_a_gateway_never_picks_an_alias_that_leads_elsewhere(fresh, model):
    fresh.configure(models={"kimi": {"provider": "litellm", "id": "moonshot/kimi-k3"}})
    model.models = ["cloud/kimi-k3"]
    fresh.run("init", "--gateway", model.url)
    models = saved(fresh)["models"]
    assert models[models["default"]] == {"id": "cloud/kimi-k3"}


@pytest.mark.parametrize("index", ["{", "[]", '{"weight_map": {"a": "absent.safetensors"}}'])
def test_a_folder_with_a_damaged_index_is_refused(fresh, index):
    folder = write_tiny_model(fresh.workspace / "model")
    (folder / "model.safetensors.index.json").write_text(index)
    assert "holds no whole model" in fresh.run("init", "--local", folder, code=1).stderr


def test_a_folder_is_saved_by_its_absolute_path(fresh):
    folder = write_tiny_model(fresh.workspace / "my model")
    fresh.run("init", "--local", "my model")
    assert saved(fresh)["models"]["local"] == {"provider": "local", "id": str(folder)}


def test_auto_keeps_a_setup(fresh):
    fresh.configure(models={"default": "kimi"})
    assert "Keeping" in fresh.run("init", "--auto").stdout
    assert saved(fresh) == {"models": {"default": "kimi"}}


def test_auto_takes_the_local_model_and_never_a_provider(fresh):
    fresh.env["OPENAI_API_KEY"] = "sk-0123456789"
    assert "fuse init --local FOLDER" in run_isolated(fresh, FUSE, "init", "--auto").stderr
    cache_tiny_model(fresh.home / ".cache/huggingface", SMALLEST)
    assert "only good for trying" in run_isolated(fresh, FUSE, "init", "--auto").stdout
    assert saved(fresh) == {
        "models": {"default": "local", "local": {"provider": "local", "id": SMALLEST}}
    }


def test_auto_keeps_a_default_gateway_that_lists_its_models(fresh, pytestconfig):
    fresh.env["PYTHONPATH"] = str(pytestconfig.rootpath)

    def init_beside(listed):
        script = (sys.executable, "-c", BESIDE_A_DEFAULT_GATEWAY, listed)
        return run_isolated(fresh, *script, FUSE, "init", "--auto").stdout

    assert "Keeping the gateway" in init_beside("cloud/deepseek-v4-flash")
    assert not (fresh.fuse_home / "config.yml").exists()
    init_beside("cloud/kimi-k3")
    assert saved(fresh)["models"] == {"default": "kimi"}


def test_the_dialog_offers_what_it_finds(fresh):
    fresh.env["GEMINI_API_KEY"] = "key-0123456789"
    with terminal(fresh, "init") as screen:
        screen.wait_for("1. gemini-", "Your code goes to Gemini", "2. A small model", "Choose [1]:")
        screen.enter("9")
        screen.wait_for("Type a number from 1 to 4")
        screen.enter("")
        screen.wait_for("The autonomous profile allows", "It still asks", "[Y/n]")
        screen.enter("")
        screen.wait_for("download from mirror.example.", "[exit 0]")
    assert saved(fresh)["permissions"] == {
        "mode": "auto",
        "auto": {"trust_sandbox": True},
        "flow_guard": True,
    }
    assert saved(fresh)["models"]["default"] == "gemini"
    assert saved(fresh)["sandbox"] == {"network": {"read_only": ["mirror.example"]}}


def test_the_dialog_takes_a_gateway_and_hides_its_key(fresh, model, dead_address):
    elsewhere = {"LLM_GATEWAY_URL": f"http://{dead_address}", "OLLAMA_HOST": dead_address}
    with Terminal([FUSE, "init"], env=fresh.env | elsewhere, cwd=fresh.workspace) as screen:
        for question, answer in (
            ("Choose", "3"),
            ("Its URL", model.url),
            ("Its key", "sk-typed-123"),
            ("Model [scripted]", ""),
            ("[Y/n]", "n"),
            ("[y/N]", ""),
        ):
            screen.wait_for(question)
            screen.enter(answer)
        screen.wait_for("LLM_GATEWAY_URL is set", "[exit 0]")
        assert "sk-typed" not in screen.text()
    assert saved(fresh)["gateway"] == {"url": model.url, "key": "sk-typed-123"}
    assert "sandbox" not in saved(fresh)


def test_the_first_run_on_a_terminal_starts_the_dialog(fresh):
    assert "Run `fuse init`" in run_isolated(fresh, FUSE, "a task").stderr
    with terminal(fresh, "a task") as screen:
        screen.wait_for("Which model should fuse use?", "Choose")
        screen.press("C-d")
        screen.wait_for("nothing was saved", "[exit 1]")
    assert not (fresh.fuse_home / "config.yml").exists()


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        ("", 1, "no terminal"),
        ("--gateway localhost", 1, "full URL"),
        ("--gateway http://{dead}/v1", 1, "lists no models"),
        ("--ollama", 1, "ollama serve"),
        ("--local ./absent", 1, "holds no whole model"),
        ("--local --auto", 2, "choose one of"),
        ("--provider nobody", 2, "anthropic"),
    ],
)
def test_a_bad_choice_is_explained_and_not_saved(fresh, dead_address, args, code, message):
    words = args.format(dead=dead_address).split()
    assert message in fresh.run("init", *words, code=code, env={"OLLAMA_HOST": dead_address}).stderr
    assert not (fresh.fuse_home / "config.yml").exists()


def test_a_saved_key_does_not_follow_to_another_gateway(fresh, model):
    fresh.configure(gateway={"url": "https://old.example/v1", "key": "sk-old-0123456789"})
    assert "another gateway" in fresh.run("init", "--gateway", model.url, code=1).stderr
    assert model.connections_made == 0
