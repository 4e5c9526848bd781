"""The real engine on a model of a few kilobytes, and the text that stands in for tools."""

import json

import anyio
import psutil
import pytest

from fuse_daemon.services.models.base import ContextOverflow, ModelError, UserMessage
from fuse_daemon.services.models.local import tool_text
from fuse_daemon.services.models.local.catalog import Machine, choose
from tests.support.harness import is_gone
from tests.support.model_calls import Watcher, ask
from tests.support.tiny_model import WINDOW, cache_tiny_model, write_tiny_model

pytestmark = pytest.mark.anyio
SMALLEST = "HuggingFaceTB/SmolLM2-360M-Instruct"


@pytest.fixture
def local(open_model, dead_address):
    def open_alias(name, **alias):
        hub = {"HF_ENDPOINT": f"http://{dead_address}"}
        return open_model(provider="local", id=name, environment=hub, **alias)

    return open_alias


async def test_a_folder_is_loaded_once_and_reports_overflow(local, tmp_path):
    write_tiny_model(tmp_path / "tiny")
    model, watcher = await local("~/tiny", max_tokens=5), Watcher()
    with pytest.raises(ContextOverflow):
        await model.complete(ask(UserMessage("x" * WINDOW)), watcher)
    reply = await model.complete(ask(), watcher)
    assert (reply.output_tokens, reply.truncated, model.info.minimal) == (5, True, True)
    assert "".join(watcher.texts) == reply.message.content
    assert watcher.notices == [f"Loading {tmp_path}/tiny."]


async def test_without_a_name_a_downloaded_candidate_runs_offline_and_warns(local, tmp_path):
    cache_tiny_model(tmp_path / ".cache/huggingface", SMALLEST)
    watcher = Watcher()
    await (await local("", max_tokens=1)).complete(ask(), watcher)
    assert watcher.notices[-1].startswith(f"{SMALLEST} is only good for trying fuse out")


async def test_cancelling_ends_the_computation(local, tmp_path):
    model = await local(str(write_tiny_model(tmp_path / "tiny")))
    before, started = set(psutil.Process().children()), set()
    with anyio.CancelScope() as scope:

        class Impatient(Watcher):
            async def notice(self, text):
                started.update(set(psutil.Process().children()) - before)
                scope.cancel()

        await model.complete(ask(), Impatient())
    assert [is_gone(child) for child in started] == [True]


async def test_a_model_that_cannot_be_had_says_why(local, tmp_path):
    damaged = write_tiny_model(tmp_path / "damaged")
    (damaged / "config.json").write_text('{"architectures": ["Unheard"]}')
    for name, message in (
        (str(tmp_path / "absent"), "holds no whole model"),
        ("nobody/nothing", "cannot be downloaded"),
        (str(damaged), r"cannot be loaded.*Unheard"),
    ):
        with pytest.raises(ModelError, match=message):
            await (await local(name)).complete(ask())


@pytest.mark.parametrize(
    ("machine", "served", "chosen"),
    [
        (Machine(16, 32), "", "Qwen/Qwen3-4B-Instruct-2507"),
        (Machine(2, 32), "", "Qwen/Qwen3-1.7B"),
        (Machine(16, 4), "", "Qwen/Qwen3-0.6B"),
        (Machine(16, 32), "Smol", "HuggingFaceTB/SmolLM2-1.7B-Instruct"),
        (Machine(1, 1), "", SMALLEST),
    ],
)
def test_the_default_is_the_first_that_is_served_and_fits(machine, served, chosen):
    assert choose(machine, lambda name: served in name).id == chosen


def test_a_containers_limits_count(tmp_path):
    whole = Machine.this(tmp_path)
    for cpu, memory, machine in (("max", "max", whole), (50_000, 2 * 10**8, Machine(1, 0.2))):
        (tmp_path / "cpu.max").write_text(f"{cpu} 100000\n")
        (tmp_path / "memory.max").write_text(f"{memory}\n")
        assert Machine.this(tmp_path) == machine


def test_a_conversation_with_tools_becomes_alternating_plain_text():
    schema = {"properties": {"path": {"type": "string"}, "n": {}}, "required": ["path"]}
    call = {"function": {"name": "read", "arguments": '{"path":"é"}'}}
    system, user, assistant, results = tool_text.plain_messages(
        {
            "tools": [{"function": {"name": "read", "description": "A. B.", "parameters": schema}}],
            "messages": [
                {"role": "system", "content": "Be brief."},
                {"role": "user", "content": "go"},
                {"role": "assistant", "content": None, "tool_calls": [call]},
                *({"role": "tool", "content": text} for text in "ab"),
            ],
        }
    )
    (listed,) = (json.loads(line) for line in system["content"].splitlines() if '"read"' in line)
    assert (listed["description"], list(listed["parameters"]["properties"])) == ("A", ["path"])
    assert user == {"role": "user", "content": "go"}
    assert list(tool_text.tool_calls(assistant["content"])) == [
        {"name": "read", "arguments": {"path": "é"}}
    ]
    assert (results["role"], results["content"].count("<tool_response>")) == ("user", 2)


@pytest.mark.parametrize(
    ("output", "calls"),
    [
        ('<tool_call>\n{"name": "a", "arguments": {"n": 1}}\n', [("a", {"n": 1})]),
        ('<tool_call>[{"name": "a"}, {"name": "b"}]</tool_call>', [("a", None), ("b", None)]),
        ('<tool_call>{"name": "bash", "arguments": {"command": "rm', [("bash", "{")]),
        ("<tool_call>[5]", [("", "{")]),
        ('{"name": "a"}', []),
    ],
)
def test_calls_are_read_from_the_output(output, calls):
    assert [(c["name"], c["arguments"]) for c in tool_text.tool_calls(output)] == calls


def test_no_part_of_a_call_or_a_tag_is_shown_as_text():
    output = '<tool_response>\na < b </tool_response><tool_call>{"name": "a"}'
    shown = [tool_text.visible_text(output[:end]) for end in range(len(output) + 1)]
    assert shown[-1] == "a < b "
    assert all(shown[-1].startswith(text) for text in shown)
