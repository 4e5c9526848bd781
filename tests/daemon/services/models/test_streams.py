"""What gateways really send. Each stream is read whole and byte by byte."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuse_daemon.services.models.chat.decoder import ChatDecoder
from fuse_daemon.services.models.wire.arguments import MAX_CALLS
from fuse_daemon.services.models.wire.failures import Failure
from fuse_daemon.services.models.wire.names import WireNames
from fuse_daemon.services.models.wire.stream import MAX_EVENT_BYTES, MAX_REPLY_BYTES, ChunkReader
from tests.support.scripted_model import DONE, delta

quick = settings(max_examples=150)


def encode(*chunks):
    events = (f"data: {json.dumps(c)}\n\n" if isinstance(c, dict) else c for c in chunks)
    return "".join(events).encode()


def assemble(pieces):
    reader, decoder = ChunkReader(), ChatDecoder(WireNames())
    for chunk in [*(chunk for piece in pieces for chunk in reader.feed(piece)), *reader.close()]:
        decoder.add(chunk)
    decoder.end_of_stream()
    return decoder.finish("m", 400)


def summary(reply):
    calls = [(call.name, call.args, call.malformed) for call in reply.message.tool_calls]
    return reply.message.content, calls, reply.message.provider_state, reply.output_tokens


def read(*chunks):
    data = encode(*chunks)
    whole = assemble([data])
    assert summary(assemble(bytes([byte]) for byte in data)) == summary(whole)
    return whole


def part(name=None, arguments=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


A, B = '{"n": 1}', '{"n": 2}'
TWO_CALLS = {
    "no index": [part("t", A, id="a"), part("t", B, id="b")],
    "no index, in pieces": [part("t", A[:3], id="a"), part(None, A[3:]), part("t", B, id="b")],
    "all at index 0": [part("t", A, id="a", index=0), part("t", B, id="b", index=0)],
    "from index 1": [part("t", A, id="a", index=1), part("t", B, id="b", index=2)],
    "blank ids": [part("t", A, id="", index=0), part("t", B, id=" ", index=1)],
    "no index and no id": [part("t", A), part("t"), part(None, B)],
    "one id twice": [part("t", A, id="a", index=0), part("t", B, id="a", index=1)],
    "one id and one index": [part("t", A, id="a", index=0), part("t", B, id="a", index=0)],
    "interleaved": [
        part("t", A[:2], id="a", index=0),
        part("t", B[:2], id="b", index=1),
        part(None, A[2:], index=0),
        part(None, B[2:], index=1),
    ],
    "name in every piece": [
        *(part("t", letter, id="a", index=0) for letter in A),
        part("t", "", id="a", index=0),
        *(part("t", letter, index=1) for letter in B),
    ],
    "new id in every piece": [
        part("t", "", id="a", index=0),
        part(None, A, id="x", index=0),
        part("t", B, id="b", index=1),
    ],
    "index moves on within a call": [part("t", index=0), part(None, A, index=1), part("t", B)],
    "name after the id": [part(id="a", index=0), part("t", A, index=0), part("t", B, index=1)],
}


@pytest.mark.parametrize("chunks", TWO_CALLS.values(), ids=TWO_CALLS)
def test_calls_are_told_apart_and_get_distinct_ids(chunks):
    first, second = read(*chunks, delta("tool_calls"), DONE).message.tool_calls
    assert [(c.name, c.args) for c in (first, second)] == [("t", {"n": 1}), ("t", {"n": 2})]
    assert len({first.id.strip(), second.id.strip(), ""}) == 3


def test_a_new_name_starts_a_new_call():
    calls = read(part("a", index=0), part("b", index=0), DONE).message.tool_calls
    assert [(call.name, call.args, call.malformed) for call in calls] == [
        ("a", {}, ""),
        ("b", {}, ""),
    ]


def test_calls_count_though_the_finish_reason_is_stop():
    assert read(part("t", A), delta("stop"), DONE).message.tool_calls[0].args == {"n": 1}


@pytest.mark.parametrize(
    ("sent", "args"), [("", {}), (None, {}), (" ", {}), ("null", {}), ({"n": 1}, {"n": 1})]
)
def test_arguments_may_be_empty_or_an_object(sent, args):
    (call,) = read(part("t", sent), delta("tool_calls"), DONE).message.tool_calls
    assert (call.args, call.malformed) == (args, "")


@pytest.mark.parametrize("finish_reason", ["tool_calls", "stop", "length"])
def test_arguments_cut_short_are_never_repaired(finish_reason):
    chunks = part("bash", '{"command": "rm -r build/tm'), delta(finish_reason), DONE
    (call,) = read(*chunks).message.tool_calls
    assert call.args == {}
    assert "cut short" in call.malformed


def test_a_call_cut_before_its_arguments_is_not_an_empty_call():
    reply = read(part("t", ""), delta("length"), DONE)
    assert reply.truncated
    assert "cut short" in reply.message.tool_calls[0].malformed


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ("[1]", "JSON object"),
        ('"ls"', "JSON object"),
        (A + B, "not valid JSON"),
        ('{"n": NaN}', "not finite"),
        ('{"n": 1e999}', "not finite"),
        ('{"s": "\\ud800"}', "half a Unicode"),
        ('{"n":' * 100 + "1" + "}" * 100, "nested"),
        ("[" * 5000, "not valid JSON"),
    ],
    ids=lambda value: value[:12],
)
def test_unusable_arguments_say_why(arguments, why):
    (call,) = read(part("t", arguments), DONE).message.tool_calls
    assert call.args == {}
    assert why in call.malformed


def test_usage_after_the_finish_is_read_and_noise_is_skipped():
    reply = read(
        "\ufeff: ping\n\n",
        delta(content="a"),
        "data: : keepalive\n\ndata:\n\ndata: null\n\n\n\nevent: ping\ndata: {}\n\nid: 4\n\n",
        {"choices": None, "error": None},
        delta("stop", content="b"),
        {"usage": {"prompt_tokens": 7, "completion_tokens": 2, "cost": 0.25}},
        DONE,
    )
    assert reply.message.content == "ab"
    assert (reply.input_tokens, reply.output_tokens, reply.cost_usd) == (7, 2, 0.25)


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": -5, "completion_tokens": "many"}])
def test_missing_usage_is_estimated(usage):
    reply = read(delta("stop", content="x" * 400) | {"usage": usage}, DONE)
    assert (reply.input_tokens, reply.output_tokens // 10, reply.cost_usd) == (100, 10, None)


@pytest.mark.parametrize("separator", ["\n\n", "\r\n\r\n", "\r\r", "\n"])
def test_any_line_ending_separates_events(separator):
    events = (f"data:{json.dumps(delta(content=c), ensure_ascii=False)}" for c in "é\u2028😀")
    assert read(separator.join(events)).message.content == "é\u2028😀"


def test_an_event_may_span_lines():
    lines = json.dumps(delta(content="a"), indent=1).splitlines()
    assert read(*(f"data: {line}\r\n" for line in lines), "\r\n", DONE).message.content == "a"


def test_an_emoji_split_between_chunks_is_joined():
    chunks = (delta(content=half) for half in ("a\ud83d", "\ude00", "\udc00"))
    assert read(*chunks, DONE).message.content == "a😀\ufffd"


def test_a_plain_json_reply_is_accepted():
    call = {"id": "a", "function": {"name": "t", "arguments": A}}
    message = {"content": [{"type": "text", "text": "hi"}], "tool_calls": [call]}
    reply = read(json.dumps({"choices": [{"message": message}]}, indent=2))
    assert summary(reply)[:2] == ("hi", [("t", {"n": 1}, "")])


def test_reasoning_is_gathered_into_whole_blocks():
    def thinking(**fields):
        return delta(thinking_blocks=[{"type": "thinking", **fields}])

    def detail(kind, **fields):
        return delta(reasoning_details=[{"type": f"reasoning.{kind}", "index": 0, **fields}])

    reply = read(
        *(delta(reasoning_content=text, reasoning=text) for text in "ab"),
        *(thinking(thinking=text) for text in "cd"),
        thinking(thinking="", signature="s1"),
        thinking(thinking="ef"),
        thinking(thinking="ef", signature="s2"),
        delta(thinking_blocks=[{"type": "redacted_thinking", "data": "x"}]),
        *(detail("text", text=text, signature=None) for text in "gh"),
        detail("text", signature="s3"),
        *(detail("encrypted", data=data) for data in "yz"),
        delta(content="answer"),
        DONE,
    )
    assert (reply.message.content, reply.thinking) == ("answer", "ab")
    assert reply.message.provider_state == {
        "reasoning_content": "ab",
        "reasoning": "ab",
        "thinking_blocks": [
            {"type": "thinking", "thinking": "cd", "signature": "s1"},
            {"type": "thinking", "thinking": "ef", "signature": "s2"},
            {"type": "redacted_thinking", "data": "x"},
        ],
        "reasoning_details": [
            {"type": "reasoning.text", "index": 0, "text": "gh", "signature": "s3"},
            {"type": "reasoning.encrypted", "index": 0, "data": "y"},
            {"type": "reasoning.encrypted", "index": 0, "data": "z"},
        ],
    }


def test_a_damaged_event_fails_the_reply_instead_of_leaving_a_hole():
    with pytest.raises(Failure, match="not valid JSON"):
        read(part("bash", '{"command": "rm -r '), 'data: {"choi\n\n', part(None, '/tmp"}'), DONE)


@pytest.mark.parametrize(
    ("pieces", "limit"),
    [
        (lambda: [b"data: ", *[b"x" * 65536] * (MAX_EVENT_BYTES // 65536)], "event of over 8"),
        (lambda: [b":" * 65535 + b"\n"] * (MAX_REPLY_BYTES // 65536 + 1), "reply of over 64"),
        (lambda: [encode(part("t", A))] * (MAX_CALLS + 1), "over 256 tool calls"),
    ],
)
def test_an_oversized_reply_is_refused(pieces, limit):
    with pytest.raises(Failure, match=limit):
        assemble(pieces())


KEYS = """choices delta message content tool_calls function name arguments id index usage error code
finish_reason thinking_blocks reasoning_details reasoning type text thinking signature headers cost
prompt_tokens provider_specific_fields"""
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3)
    ),
    max_leaves=6,
)
OBJECTS = st.dictionaries(st.sampled_from(KEYS.split()), VALUES, max_size=3)
CHUNKS = (
    OBJECTS
    | st.builds(lambda fields: {"choices": [{"delta": fields}]}, OBJECTS)
    | st.builds(part, VALUES, VALUES, id=VALUES, index=VALUES)
    | st.text(max_size=12)
)


@quick
@given(st.lists(CHUNKS, max_size=3))
def test_any_stream_gives_a_reply_or_a_failure(chunks):
    try:
        message = assemble([encode(*chunks)]).message
    except Failure:
        return
    assert isinstance(message.content, str)
    assert all(call.id and call.name and isinstance(call.args, dict) for call in message.tool_calls)


@quick
@given(st.dictionaries(st.text(), st.text(), max_size=3), st.integers(1, 9), st.integers(1, 99))
def test_arguments_survive_any_split(args, fragment_size, packet_size):
    text = json.dumps(args, ensure_ascii=False)
    fragments = (text[n : n + fragment_size] for n in range(0, len(text), fragment_size))
    data = encode(part("t", id="a"), *(part(None, fragment) for fragment in fragments), DONE)
    reply = assemble(data[n : n + packet_size] for n in range(0, len(data), packet_size))
    assert summary(reply)[1] == [("t", args, "")]
