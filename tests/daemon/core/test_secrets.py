from itertools import pairwise

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuse_daemon.core.events import ROOT
from fuse_daemon.core.secrets import Secrets, environment_secrets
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
