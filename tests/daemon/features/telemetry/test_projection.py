"""What each run of events becomes."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuse_daemon.features.telemetry.loop_trace import _HANDLERS
from fuse_daemon.features.telemetry.steps import SpanContext, parse_traceparent
from tests.support.telemetry import TRACEPARENT, Receiver, log_lines, samples, total
from tests.support.telemetry_rig import LOOP, open_rig


@pytest.mark.parametrize(("ending", "outcome"), [("error", "error"), ("cancelled", "cancelled")])
def test_a_model_call_cut_short_takes_the_outcome_of_its_request(ending, outcome):
    with open_rig() as rig:
        rig.ask_model()
        rig.emit("turn.end")
        if ending == "error":
            rig.emit("error", err="no")
        rig.emit("loop.parked", status=ending)
        page = rig.page()
    assert (
        total(page, "model_calls_total", outcome=outcome) == total(page, "model_calls_total") == 1
    )
    assert total(page, "loop_operations_total", outcome=outcome) == 2
    assert total(page, "loop_active") == total(page, "loop_active", operation="hold") == 1


def test_retries_are_spans_of_their_own_and_one_call():
    with Receiver() as receiver, open_rig(traces=receiver.settings()) as rig:
        rig.ask_model()
        rig.emit("model.retry", wait_seconds=30)
        rig.emit("model.call.end", input_tokens=7, output_tokens=3)
        first, second = receiver.wait("model.attempt.complete", 2)
        page = rig.page()
    assert (first.failed, first.attributes["attempt"]) == (True, 1)
    assert (second.failed, second.attributes["input_tokens"]) == (False, 7)
    assert total(page, "model_calls_total") == 1
    assert total(page, "model_call_attempts_sum") == 2
    assert total(page, "model_tokens_total", model="glm", direction="output") == 3


def test_a_model_that_times_out_is_a_timeout_in_a_run_that_failed():
    with Receiver() as receiver, open_rig(traces=receiver.settings()) as rig:
        rig.ask_model()
        rig.emit("model.retry", wait_seconds=0, outcome="error")
        rig.emit("model.retry", wait_seconds=0, outcome="timeout")
        rig.emit("turn.end")
        rig.emit("error", err="no", outcome="timeout")
        rig.emit("loop.finished", status="error")
        attempts = receiver.wait("model.attempt.complete", 3)
        [run] = receiver.wait("loop.run")
        page = rig.page()
    assert [span.attributes["outcome"] for span in attempts] == ["error", "timeout", "timeout"]
    assert (run.attributes["outcome"], run.attributes["error_category"]) == ("error", "model")
    assert total(page, "model_calls_total", outcome="timeout") == 1
    assert total(page, "model_calls_total") == 1


def test_of_sends_that_wait_together_the_first_begins_the_run_and_each_other_is_a_link():
    with Receiver() as receiver, open_rig(traces=receiver.settings()) as rig:
        for trace_ids in (1, 2), (3, 4):
            for trace_id in trace_ids:
                rig.hooks.received(LOOP, SpanContext(trace_id, 1, True).traceparent())
            for _ in trace_ids:
                rig.emit("user.input")
        rig.emit("loop.parked", status="done")
        [run] = receiver.wait("loop.run")
    assert [int(trace_id, 16) for trace_id in (run.trace_id, *run.links)] == [1, 2, 3, 4]


def test_a_child_that_fails_is_counted_once_and_its_parent_goes_on():
    with open_rig() as rig:
        rig.begin_tool("spawn_agent")
        rig.emit("spawn.start", child_node_id="agent-1", tool_call_id="c")
        rig.ask_model("agent-1")
        rig.emit("error", "agent-1", err="no")
        rig.emit("spawn.done", child_node_id="agent-1", err="no")
        rig.emit("tool.result", id="c", outcome="error")
        rig.emit("turn.end")
        rig.emit("turn.end", "agent-1")
        rig.emit("loop.finished", status="done")
        page = rig.page()
    assert total(page, "spawn_operations_total", outcome="error") == 1
    assert total(page, "loop_operations_total", operation="turn", outcome="error") == 1
    assert total(page, "loop_operations_total", operation="run", outcome="success") == 1
    assert total(page, "event_projection_total", outcome="error") == 0


def test_a_failed_write_ends_the_run_as_an_error_of_the_store(tmp_path):
    with Receiver() as receiver, open_rig(traces=receiver.settings()) as rig:
        rig.begin_tool()
        with pytest.raises(OSError, match="full"), rig.hooks.storing(LOOP, "append"):
            raise OSError("full")
        rig.hooks.closed(LOOP)
        [run] = receiver.wait("loop.run")
        assert (run.failed, run.attributes["error_category"]) == (True, "store")
        assert len(receiver.spans("store.append", outcome="error")) == 1


def test_a_classifier_reply_counts_unless_it_was_cached():
    with open_rig() as rig:
        ask = {"tool_call_id": "c", "tool": "bash", "verdict": "ask", "layer": "classifier"}
        report = {"model": "m", "verdict": "ask", "outcome": "timeout", "seconds": 1}
        for cached in False, True:
            rig.emit("permission.decision", **ask, classifier=report | {"cached": cached})
        assert total(rig.page(), "permission_classifier_replies_total", outcome="timeout") == 1


def test_ten_thousand_tool_names_add_no_series():
    with open_rig() as rig:
        rig.turn("invented")
        before = len(samples(rig.page()))
        for number in range(10_000):
            rig.turn(f"invented_{number}")
        page = rig.page()
        assert len(samples(page)) == before
        assert len(rig.signals.metrics._given) < 60
    assert total(page, "tool_calls_total", tool="__overflow__") == 10_001
    overflowed = {"dimension": "tool", "metric": "fuse_tool_calls_total"}
    assert total(page, "metrics_label_overflow_total", **overflowed) == 10_001


def test_labels_can_be_left_out_and_buckets_chosen():
    metrics = {"enabled": True, "labels": ["Tool"], "histogram_buckets": [1, 2]}
    with open_rig(metrics=metrics) as rig:
        rig.turn()
        page = rig.page()
    assert "acme" not in page
    assert total(page, "tool_calls_total", tool="bash") == 1
    bounds = [
        s.labels["le"]
        for s in samples(page)
        if s.name.startswith("fuse_tool_call_d") and "le" in s.labels
    ]
    assert bounds == ["1.0", "2.0", "+Inf"]


def test_an_unsampled_trace_is_passed_on_but_not_exported():
    with Receiver() as receiver:
        with open_rig(traces=receiver.settings(sample_ratio=0)) as rig:
            rig.begin_tool()
            assert rig.hooks.headers(LOOP, "root", "c")["traceparent"].endswith("-00")
            rig.hooks.closed(LOOP)
            assert "trace_id" not in rig.page("application/openmetrics-text; version=1.0.0")
        assert receiver.spans() == []


def test_without_traces_no_header_is_sent():
    with open_rig() as rig:
        rig.begin_tool()
        assert rig.hooks.headers(LOOP, "root", "c") == {}


MARK = "zqmark"
WORDS = {
    **dict.fromkeys(("id", "tool_call_id", "ask_id", "err"), ("", "c")),
    **dict.fromkeys(("name", "tool", "model"), ("bash", "network", "glm")),
    **dict.fromkeys(("outcome", "status"), ("success", "cancelled", "done")),
    **dict.fromkeys(("content", "result", "label", "reason", "command"), ()),
    "verdict": ("ask", "deny"),
    "layer": ("rules",),
}
NUMBERS = ("input_tokens", "output_tokens", "tokens_spent", "wait_seconds", "seconds")
REPORT = {"model": MARK, "verdict": MARK, "outcome": MARK, "cached": False, "seconds": 1}
PAYLOADS = st.fixed_dictionaries(
    {key: st.sampled_from([*words, MARK]) for key, words in WORDS.items()}
    | dict.fromkeys(NUMBERS, st.sampled_from([0, 3]))
    | {"args": st.just({MARK: MARK}), "waiting": st.booleans()}
    | {"classifier": st.sampled_from([None, REPORT])}
    | {"child_node_id": st.sampled_from(["agent-1", "agent-2"])}
)
EVENTS = st.tuples(
    st.sampled_from([*_HANDLERS, "notice"]), st.sampled_from(["root", "root", "agent-1"]), PAYLOADS
)


def test_no_order_of_events_leaks_a_payload_raises_or_leaves_a_gauge_up(tmp_path):
    logging = {"enabled": True, "file": str(tmp_path / "log"), "level": "debug"}
    with Receiver() as receiver:
        with open_rig(traces=receiver.settings(), logging=logging) as rig:
            rig.hooks.closed(LOOP)

            @given(st.lists(EVENTS, max_size=25))
            def feed(events):
                rig.open()
                for kind, node, payload in events:
                    rig.emit(kind, node, **payload)
                rig.hooks.closed(LOOP)

            feed()
            page = rig.page()
        assert receiver.spans("tool.execute")
        assert MARK not in str(receiver.requests)
    assert log_lines(tmp_path / "log", event_name="tool.result")
    assert MARK not in page + (tmp_path / "log").read_text()
    assert {
        s.value for s in samples(page) if s.name in ("fuse_loop_active", "fuse_approvals_waiting")
    } == {0}


@given(st.integers(1, 2**128 - 1), st.integers(1, 2**64 - 1), st.booleans())
def test_a_traceparent_reads_back(trace_id, span_id, sampled):
    context = SpanContext(trace_id, span_id, sampled)
    assert parse_traceparent(context.traceparent()) == context
    assert parse_traceparent(f"01{context.traceparent()[2:]}-later") == context


@pytest.mark.parametrize(
    "header",
    [
        "",
        TRACEPARENT.upper(),
        f"{TRACEPARENT}-more",
        f"{TRACEPARENT}\n",
        f"ff{TRACEPARENT[2:]}",
        f"00-{'0' * 32}-{'1' * 16}-01",
        f"00-{'1' * 32}-{'0' * 16}-01",
    ],
)
def test_a_bad_traceparent_is_ignored(header):
    assert parse_traceparent(header) is None


@pytest.mark.parametrize(
    ("signal", "expected"), [("", ""), ("logging", ""), ("metrics", "prometheus_client")]
)
def test_only_the_libraries_of_enabled_signals_are_imported(signal, expected):
    program = f"""
import sys, anyio
from fuse_daemon.core.config.schema import Config
from fuse_daemon.features.telemetry.open import open_telemetry
async def main():
    settings = { ({signal: {"enabled": True}} if signal else {}) }
    async with open_telemetry(None, Config.model_validate({{"observability": settings}})):
        print(*sys.modules.keys() & {{"grpc", "httpx", "opentelemetry", "prometheus_client"}})
anyio.run(main)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == expected
