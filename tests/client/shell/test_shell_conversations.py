"""The shell as terminals, loops and daemons come and go."""

import sys

from tests.client.screens import idle, said
from tests.support.harness import is_gone, wait_for
from tests.support.scripted_model import call, calls, hang, say


def test_work_outlives_its_terminal_and_two_can_watch(fuse, model, shell):
    model.script(
        calls(say("On it."), call("bash", command="touch made")), say("made it"), say("two")
    )
    first = shell()
    first.enter("make a file")
    first.wait_for("[y] yes")
    first.close()

    assert "needs you" in fuse.run("sessions").stdout
    (loop,) = fuse.lines("sessions", "--json")
    watchers = [shell("attach", loop["loop_id"]) for _ in range(2)]
    for watcher in watchers:
        watcher.wait_for("> make a file", "On it.", "$ touch made", "[y] yes")
    watchers[0].type("y")
    for watcher in watchers:
        assert "[y] yes" not in watcher.wait_for("made it", "bash touch made (you allowed it once)")
    watchers[1].enter("again")
    watchers[0].wait_for("> again", "two")
    assert (fuse.fuse_home / "history.v1.jsonl").read_text().count("again") == 1


def test_the_shell_reconnects_and_keeps_what_was_typed(fuse, model, shell):
    model.script(say("one"), say("two"), say("three"))
    screen = shell()
    screen.enter("first")
    screen.wait_until(lambda text: "  one" in text and idle(text))
    screen.type("half a thou")
    screen.wait_for("half a thou")
    fuse.daemon().kill()
    screen.wait_for("Lost the daemon", "Reconnected", "> half a thou")
    screen.enter("ght")
    assert screen.wait_for("  two").count("  one") == 1
    assert said(model) == "half a thought"

    fuse.run("daemon", "stop")
    screen.wait_for("The daemon has stopped")
    assert fuse.daemon() is None
    screen.enter("third")
    screen.wait_for("  three")


def test_clear_resume_and_continue(fuse, model, shell):
    model.script(say("apples noted"), say("pears noted"), say("still apples"), say("yes"))
    fuse.run("about apples")
    screen = shell("--continue")
    screen.wait_for("> about apples", "apples noted")
    screen.enter("/clear")
    screen.enter("about pears")
    screen.wait_until(lambda text: "pears noted" in text and idle(text))
    assert b"apples" not in model.bodies[-1]

    screen.enter("/resume")
    screen.wait_for("> just now  about apples")
    screen.press("Enter")
    screen.enter("which fruit?")
    screen.wait_for("still apples")
    assert b"pears" not in model.bodies[-1]
    screen.enter("/detach")
    screen.wait_for("[exit 0]")
    wait_for(lambda: [s["status"] for s in fuse.lines("sessions", "--json")] == ["parked", "done"])


def test_approve_all_is_shown_and_does_not_pass_to_the_next_shell(fuse, model, shell):
    model.script(say("one"), call("bash", command="touch made"), say("left alone"))
    first = shell("--approve-all")
    first.enter("hi")
    first.wait_until(lambda text: "  one" in text and idle(text))
    first.wait_for("mode: smart (approve-all)")
    first.close()

    second = shell("--continue")
    second.enter("go")
    second.wait_for("[y] yes", "mode: smart ·")
    second.press("Escape")
    assert "[y] yes" not in second.wait_for("Interrupted")
    second.enter("never mind")
    second.wait_for("left alone")
    assert not (fuse.workspace / "made").exists()


def test_clear_leaves_a_busy_or_removed_conversation_behind(fuse, model, shell):
    model.script(hang(), say("two"), say("three"))
    screen = shell()
    screen.enter("busy")
    model.wait_for_requests(1)
    for line in ("queued there", "/clear", "private"):
        screen.enter(line)
    assert "queued there" not in screen.wait_until(lambda text: "  two" in text and idle(text))

    (loop,) = (loop for loop in fuse.lines("sessions", "--json") if loop["title"] == "private")
    fuse.run("sessions", "rm", loop["loop_id"])
    history = (fuse.fuse_home / "history.v1.jsonl").read_text()
    assert ("busy" in history, "private" in history) == (True, False)
    screen.wait_for("This loop was removed")
    screen.enter("/clear")
    screen.enter("afresh")
    screen.wait_for("  three")


def test_a_sleeping_loop_wakes_as_it_was(fuse, model, shell, tmp_path):
    fuse.configure(daemon={"sleep_after": "100ms"})
    skills = fuse.fuse_home / "skills"
    for name in ("broken", "greet"):
        (skills / name).mkdir(parents=True)
    (skills / "broken/SKILL.md").write_text("no front matter")
    model.script(say("one"), call("bash", command="touch made"), say("two"), say("A summary."))
    screen = shell("--mode", "off", "--trace", tmp_path / "trace")
    screen.enter("hi")
    screen.wait_for("  one")
    wait_for(lambda: fuse.lines("daemon", "status", "--json")[0]["loops"] == 0)

    (skills / "greet/SKILL.md").write_text("---\ndescription: Greets\n---\nBe warm.")
    screen.enter("/Greet Ada")
    text = screen.wait_until(lambda text: "  two" in text and idle(text))
    assert text.count("Skipped the skill") == 1
    assert (fuse.workspace / "made").exists()
    assert "Be warm." in (tmp_path / "trace").read_text()
    screen.enter("/compact")
    screen.wait_for("Compacted the conversation")


def test_a_long_conversation_opens_at_its_end_and_says_how_to_see_all(fuse, model, shell):
    listings = (call("list_directory", glob=f"*.{n}") for n in range(30))
    model.script(calls(*listings), say("the end"))
    loop_id = fuse.events("the start")[0]["loop_id"]
    screen = shell("attach", loop_id)
    assert "the start" not in screen.wait_for(f"Earlier turns: fuse attach {loop_id}", "the end")
    screen.enter("/mcp")
    screen.wait_for("No MCP server is configured")


def test_a_dead_or_frozen_daemon_leaves_nothing_stuck(fuse, shell):
    screen = shell()
    screen.enter("!sleep 300")
    screen.wait_for("◦ bash sleep 300")
    fuse.daemon().kill()
    assert "◦ bash" not in screen.wait_for("Reconnected")

    daemon = fuse.daemon()
    daemon.suspend()
    try:
        screen.press("C-c", "C-c")
        screen.wait_for("[exit 0]")
    finally:
        daemon.resume()


def test_a_bug_in_the_shell_ends_it_with_its_cause_and_the_way_back(terminal):
    broken = (
        "from fuse_client import main; from fuse_client.shell.shell import Shell\n"
        "Shell.work = Shell.animate = lambda shell: 1 / 0; raise SystemExit(main.main())"
    )
    screen = terminal("-c", broken, program=sys.executable)
    text = screen.wait_for("the shell failed: ZeroDivisionError", "[exit 1]")
    assert "Traceback" not in text
    assert "--continue" in text.replace("\n", "")


def test_undo_warns_that_a_request_which_never_ended_may_hold_the_users_edits(fuse, model, shell):
    model.script(call("bash", command="touch made; sleep 99"), say("picked up"))
    fuse.run("--detach", "--mode", "off", "go")
    wait_for((fuse.workspace / "made").exists)
    (daemon := fuse.daemon()).kill()
    wait_for(lambda: is_gone(daemon))
    screen = shell("--continue")
    screen.wait_until(lambda text: "picked up" in text and idle(text))
    screen.enter("/undo")
    assert "any edit of yours" in screen.wait_for("delete  made", "[y] yes")
