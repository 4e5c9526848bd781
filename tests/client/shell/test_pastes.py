"""Pastes, in a real terminal."""

from tests.client.screens import idle
from tests.support.scripted_model import say


def test_a_burst_is_one_message_and_a_long_paste_is_a_placeholder(model, shell):
    model.script(say("first answer"), say("second answer"))
    screen = shell(columns=80)
    screen.type("fix these:\r- one\r- two\r")
    screen.wait_for("first answer")
    screen.wait_until(idle)
    assert model.requests[0]["messages"][-1]["content"] == "fix these:\n- one\n- two"

    log = "\n".join(f"row {number}" for number in range(120))
    screen.type("see ")
    screen.paste(log)
    assert "row 7" not in screen.wait_for("> see [Pasted text #1, 120 lines]")
    screen.type("\r/verbose\r")
    screen.wait_for("second answer", "Verbose is on.")
    assert model.requests[1]["messages"][-1]["content"] == f"see {log}"
