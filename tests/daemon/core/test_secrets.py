from itertools import pairwise

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fuse_daemon.core.events import ROOT, Draft
from fuse_daemon.core.payloads import SandboxBlock, ToolCalled, ToolReturned
from fuse_daemon.core.redaction import redact_arguments, redact_event
from fuse_daemon.core.secrets import Secrets, environment_secrets, map_text
from fuse_daemon.engine.agent.streaming import DeltaPublisher

KEY = "sk-abc/def+0123456789"


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("OPENAI_API_KEY", KEY, [KEY]),
        ("npm_token", KEY, [KEY]),
        ("DATABASE_URL", "postgres://me:hunter2hunter2@db/x", ["hunter2hunter2"]),
        ("FUSE_PG_DSN", "host=db password=hunter2hunter2", ["hunter2hunter2"]),
        ("SSH_KEY_FILE", "/home/me/key", []),
        ("TOKENIZERS_PARALLELISM", "something", []),
        ("POSTGRES_PASSWORD", "postgres", []),
        ("PATH", "/usr/bin", []),
        ("SORT_KEY", "created_at", []),
        ("DB_PARTITION_KEY", "customerId", []),
        ("API_KEY_HEADER", "X-Api-Key", []),
        (
            "COSMOS_PRIMARY_KEY",
            "C2y6yDjf5R+ob0N8A7Cgv30VRDJIWEHLM",
            ["C2y6yDjf5R+ob0N8A7Cgv30VRDJIWEHLM"],
        ),
        ("SIGNING_KEY", "correct_horse", ["correct_horse"]),
    ],
)
def test_secrets_in_an_environment(name, value, expected):
    assert environment_secrets({name: value}) == expected


def test_redaction_reaches_into_json_and_urls():
    secrets = Secrets([KEY, KEY[:12], "short"])
    data = {"a": [f"<{KEY}>", {"url": "?k=sk-abc%2Fdef%2B0123456789"}], "b": "short", "n": 1}
    assert secrets.redact(data) == {
        "a": ["<[redacted]>", {"url": "?k=[redacted]"}],
        "b": "short",
        "n": 1,
    }


def test_the_keys_of_a_mapping_are_redacted_and_no_entry_is_lost():
    secrets = Secrets([KEY, "another-secret"])
    called = Draft.of(ToolCalled("c", "mcp:s/t", {KEY: {KEY: 1, "another-secret": 2}}))
    args = {"[redacted]": {"[redacted]": 1, "[redacted] 1": 2}}
    assert redact_event(secrets, called).payload["args"] == args
    assert redact_arguments(secrets, "bash", {KEY: 1}) == {"[redacted]": 1}


def test_a_secret_that_spells_part_of_an_event_leaves_its_structure_alone():
    secrets = Secrets(
        ["edit_file", "old_string", "cancelled", "call_1234", "is_error", "read_only"]
    )
    called = ToolCalled("call_1234", "edit_file", {"old_string": "edit_file"})
    returned = ToolReturned("call_1234", "edit_file", "cancelled", True, "cancelled")
    for data, hidden in [
        (called, {"args": {"old_string": "[redacted]"}}),
        (returned, {"result": "[redacted]"}),
        (SandboxBlock("read_only"), {}),
    ]:
        assert redact_event(secrets, Draft.of(data)).data == replace(data, **hidden)


@given(st.lists(st.integers(0, 40), max_size=4))
def test_a_secret_split_over_a_stream_is_redacted(cuts):
    text, drafts = f"It is {KEY}, not sk-abc.", []
    edges = [0, *sorted(cuts), len(text)]

    async def emit(*emitted):
        drafts.extend(emitted)

    async def stream():
        streamer = DeltaPublisher(emit, Secrets([KEY]), ROOT, 1)
        for start, end in pairwise(edges):
            await streamer.text(text[start:end])
            await streamer.flush()
        drafts.extend(streamer.rest())

    anyio.run(stream)
    assert "".join(draft.payload["text"] for draft in drafts) == "It is [redacted], not sk-abc."


@given(st.lists(st.text("ab", min_size=8, max_size=10), max_size=3), st.text("abc", max_size=14))
def test_the_longest_end_that_could_start_a_secret_is_held_back(values, text):
    could_start = [at for at in range(len(text)) if any(v.startswith(text[at:]) for v in values)]
    assert Secrets(values).safe_length(text) == min(could_start, default=len(text))


def test_a_secret_that_is_not_utf_8_is_redacted():
    assert Secrets(["caf\udce9-0123456789"]).redact("<caf\udce9-0123456789>") == "<[redacted]>"


def test_map_text_changes_each_text_at_any_depth_and_the_keys_only_if_asked():
    data = {"a": ["b", {"c": ("d", 1, None)}], "A": "e"}
    assert map_text(data, str.upper, keys=False) == {"a": ["B", {"c": ["D", 1, None]}], "A": "E"}
    assert map_text(data, str.upper) == {"A": ["B", {"C": ["D", 1, None]}], "A 1": "E"}
