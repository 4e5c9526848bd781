from tests.client.screens import idle
from tests.support.scripted_model import call, say


def test_esc_esc_picks_a_request_shows_the_plan_and_hands_the_message_back(fuse, model, shell):
    for name in ("one", "two"):
        model.script(call("write_file", path=name, content="x"), say(f"Wrote {name}."))
    model.script(say("As you wish."))
    screen = shell("--mode", "off")
    for name in ("one", "two"):
        screen.enter(f"write {name}")
        screen.wait_until(lambda text, name=name: f"Wrote {name}." in text and idle(text))

    screen.press("Escape", "Escape")
    screen.wait_for("Rewind to just before", "2 of 2")
    screen.press("Enter")
    screen.wait_for("Rewind 1 file and the conversation to before request 2?", "delete  two")
    screen.type("c")
    screen.wait_for("Rewind the conversation to before request 2?")
    screen.type("b")
    screen.wait_for("Rewind 1 file and")
    screen.type("y")
    screen.wait_until(lambda text: "Rewound" in text and text.count("> write two") == 2)
    assert [path.name for path in fuse.workspace.iterdir()] == ["one"]

    screen.enter(" again")
    screen.wait_for("As you wish.")
    messages = model.requests[-1]["messages"]
    assert [m["content"] for m in messages if m["role"] == "user"] == [
        "write one",
        "write two again",
    ]
