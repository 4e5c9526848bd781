"""Events share commits, and still each is logged once, in order, whatever the reply holds."""

import pytest

from tests.support.harness import payloads
from tests.support.scripted_model import call, calls, say

OPENING = ["turn.start", "model.call.start", "model.call.end"]
CALL = ["tool.call", "permission.decision", "tool.result"]
KINDS = {*OPENING, *CALL, "turn.end", "loop.detector.trip"}


def kinds(events):
    return [event["kind"] for event in events if event["kind"] in KINDS]


@pytest.mark.parametrize("count", [1, 2])
def test_a_turn_logs_its_text_calls_and_end_once(fuse, model, count):
    model.script(calls(say("Looking."), *[call("bash", command="ls")] * count), say("Done."))
    events = fuse.events("look")
    assert kinds(events) == [*OPENING, *CALL * count, "turn.end", *OPENING, "turn.end"]
    assert "".join(delta["text"] for delta in payloads(events, "model.delta")) == "Looking.Done."
    assert payloads(events, "turn.end") == [{"turn": 1}, {"turn": 2}]


def test_the_reply_that_trips_the_detector_is_logged_and_not_run(fuse, model):
    model.script(*[call("bash", command="ls")] * 3)
    last = [*OPENING, "loop.detector.trip", "tool.result", "turn.end"]
    assert kinds(fuse.events("look", code=1)) == [*OPENING, *CALL, "turn.end"] * 2 + last
