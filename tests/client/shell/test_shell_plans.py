"""Plans, attachments and the pager, in a real terminal."""

import json

import pytest

from fuse_client.display.modes import next_mode
from tests.client.screens import idle
from tests.support.pictures import picture
from tests.support.scripted_model import call, say


@pytest.mark.parametrize(
    ("facts", "mode"),
    [
        ({"sandbox": True}, "autonomous"),
        ({"sandbox": True, "trust_sandbox": True}, "auto"),
        ({"classifier": True}, "auto"),
        ({}, "plan"),
    ],
)
def test_shift_tab_passes_over_a_degraded_mode(facts, mode):
    assert next_mode(facts | {"mode": "smart"}) == mode


def test_a_plan_with_attachments_is_edited_accepted_and_paged(fuse, model, shell):
    (fuse.home / "my shot.png").write_bytes(picture())
    (fuse.workspace / "notes.txt").write_text("the notes\n")
    model.script(
        call("exit_plan", plan="# Count\nWrite ten numbers."),
        call("bash", command="seq 100 > numbers"),
        say("Counted."),
    )
    tools = {"EDITOR": "sed -i s/ten/many/", "PAGER": f"cat > {fuse.home}/paged"}
    screen = shell("--mode", "plan", columns=80, env=tools)
    screen.paste(f"'{fuse.home}/my shot.png' ")
    screen.enter("and @notes.txt please")
    screen.wait_for("> [Image #1] and @notes.txt please", "Write ten numbers.", "Ctrl+G edits")
    screen.press("C-g")
    screen.wait_for("Write many numbers.", "Ctrl+G edits")
    screen.type("1")
    screen.wait_for("Counted.", "mode: autonomous")
    screen.wait_until(idle)
    sent = json.dumps(model.requests[1])
    assert all(text in sent for text in ("data:image/png", "the notes", "Write many numbers."))
    screen.enter("/diff")
    paged = fuse.home / "paged"
    screen.wait_until(lambda _: paged.exists() and "+ 100" in paged.read_text())
