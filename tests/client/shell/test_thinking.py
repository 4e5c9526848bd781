"""What the shell shows of a model's thinking, its cache and its retries."""

import threading

from tests.support.scripted_model import DONE, delta, fail, raw


def test_thinking_is_folded_and_the_hit_rate_and_a_wait_are_shown(model, shell):
    rest = threading.Event()
    usage = {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 870}}
    model.script(
        raw(
            delta(reasoning_content="First I ponder \x1b[2J. "),
            lambda: rest.wait(60),
            delta(reasoning_content="more " * 60 + "\nThe very end."),
            delta("stop", content="The answer.") | {"usage": usage},
            DONE,
        ),
        fail(429, "Slow down.", {"retry-after": "90"}),
    )
    screen = shell()
    screen.enter("go")
    screen.wait_for("Thinking", "First I ponder")
    rest.set()
    screen.wait_for("The answer.", "87% cached")
    assert screen.text().index("∴ Thought: First I ponder") < screen.text().index("The answer.")
    assert "The very end." not in screen.text()
    screen.press("C-o")
    screen.wait_for("The very end.")
    screen.enter("more")
    screen.wait_for("Slow down", "Trying the model again in 1m")
    screen.press("Escape")
    screen.wait_for("Interrupted")
