"""The shell in a real terminal, against the real daemon."""

import threading

import pytest

from tests.client.screens import idle, said
from tests.support.harness import GATEWAY_KEY
from tests.support.mcp import stdio
from tests.support.scripted_model import DONE, call, calls, delta, hang, raw, say


def test_a_conversation_streams_edits_and_can_be_undone(fuse, model, shell):
    (fuse.workspace / "a.py").write_text("one\ntwo\n")
    fuse.git_init()
    fuse.configure(permissions={"mode": "auto"})
    rest = threading.Event()
    model.script(
        call("bash", command="seq 100"),
        call("edit_file", path="a.py", old_string="two", new_string="three"),
        raw(
            delta(content="It is **half** "),
            lambda: rest.wait(60),
            delta(content="done."),
            delta("stop")
            | {"usage": {"prompt_tokens": 64000, "completion_tokens": 9, "cost": 0.5}},
            DONE,
        ),
    )
    screen = shell()
    assert fuse.lines("sessions", "--json") == []
    screen.enter("change it")
    text = screen.wait_for("It is half", "Esc to interrupt")
    assert "95 more lines" in text
    assert "2 - two\n     2 + three" in text
    rest.set()
    screen.wait_until(idle)
    assert screen.wait_for("50% context left", "$0.50").count("It is half done.") == 1

    screen.press("C-o")
    screen.wait_for("│ 50\n")
    screen.enter("/diff")
    screen.wait_for("> /diff\n  a.py")
    screen.enter("/audit")
    screen.wait_for("bash seq 100  allowed by")
    screen.enter("/undo")
    screen.wait_for("Undo the changes to 1 file?")
    screen.type("y")
    screen.wait_for("Undid")
    assert (fuse.workspace / "a.py").read_text() == "one\ntwo\n"
    screen.enter("/exit")
    screen.wait_for("fuse --resume", "[exit 0]")
    assert [loop["status"] for loop in fuse.lines("sessions", "--json")] == ["done"]


@pytest.mark.parametrize(("sandbox", "mode"), [(True, "auto"), (False, "auto (degraded)")])
def test_mode_auto_is_not_degraded_if_it_trusts_a_sandbox(fuse, shell, sandbox, mode):
    permissions = {"mode": "auto", "auto": {"trust_sandbox": True}}
    fuse.configure(permissions=permissions, sandbox={"enabled": sandbox})
    shell().wait_for(f"mode: {mode} ·")


def test_modes_and_models_switch_and_bad_ones_change_nothing(fuse, model, shell):
    model.models = ["cloud/kimi-k3"]
    screen = shell("--mode", "off")
    for mode in ("smart", "autonomous", "plan", "smart"):
        screen.press("BTab")
        screen.wait_for(f"mode: {mode} ·")
    for typed, complaint in [
        ("/mode fast", "Usage: /mode [smart|auto|autonomous|plan|prompt-all|off]"),
        ("/model nope", "Usage: /model ["),
        ("/hlep", "Did you mean /help?"),
        ("/resume 123", "There is no conversation"),
    ]:
        screen.enter(typed)
        screen.wait_for(complaint, "mode: smart · deepseek-flash")
    screen.enter("/model")
    assert "cloud/glm" not in screen.wait_for("Type to filter", "1 of 2", "cloud/kimi-k3")
    screen.enter("kimi")
    screen.wait_for("mode: smart · kimi")

    model.script(say("hello"), call("bash", command="ls"), say("listed"))
    screen.enter("hi")
    screen.wait_for("hello")
    assert model.requests[0]["model"] == "cloud/kimi-k3"
    screen.enter("/mode prompt-all")
    screen.enter("list")
    screen.wait_for("mode: prompt-all", "$ ls", "[y] yes")


def test_keys_typed_before_an_approval_never_answer_it(fuse, model, shell):
    fuse.configure(permissions={"session_allow": False})
    typing = threading.Event()
    model.script(
        lambda request: typing.wait(60) and call("bash", command="ls && touch made"), say("fine")
    )
    screen = shell()
    screen.enter("go")
    model.wait_for_requests(1)
    screen.type("yay")
    screen.wait_for("> yay")
    typing.set()
    text = screen.wait_for("$ ls && touch made", "▸ touch made", "[y] yes", "> yay")
    assert "[s]" not in text
    screen.type("sn")
    screen.wait_for("What should fuse do instead?")
    screen.enter("stay away")
    screen.wait_for("fine", "✗ bash ls && touch made", "> yay")
    assert "stay away" in said(model)
    assert not (fuse.workspace / "made").exists()


def test_approvals_queue_by_agent_and_one_answer_can_settle_several(fuse, model, shell):
    def reply(request):
        last = request["messages"][-1]
        if last["content"] == "fan out":
            return calls(*(call("spawn_agent", label=n, task=n) for n in ("north", "south")))
        if last["role"] == "user":
            return call("bash", command="touch shared")
        return say("all back" if "agent budget" in last["content"] else "child done")

    model.respond(reply)
    screen = shell()
    screen.enter("fan out")
    screen.wait_for("(agent: ", "1 more waiting", "[s] for this session", "> Press a key")
    screen.type("s")
    assert "Allow bash?" not in screen.wait_for("all back")
    screen.enter("/agents")
    screen.wait_for("✓ north  1 call", "✓ south  1 call")
    screen.enter("/approvals")
    screen.wait_for("allowed for this session: bash touch shared")


def test_a_question_takes_ticks_and_words(model, shell):
    options = [{"label": "red"}, {"label": "green"}, {"label": "blue"}]
    model.script(call("ask_user", question="Which?", options=options, multiSelect=True), say("ok!"))
    screen = shell()
    screen.enter("ask me")
    screen.wait_for("3. [ ] blue")
    screen.enter("13teal")
    screen.wait_for("ok!")
    assert [name in said(model) for name in ("red", "green", "blue", "teal")] == [1, 0, 1, 1]


def test_a_question_takes_a_number_and_an_empty_answer_is_named(model, shell):
    options = [{"label": "pink"}, {"label": "blue"}]
    model.script(call("ask_user", question="Which?", options=options), *[say("")] * 3)
    screen = shell()
    screen.enter("ask me")
    screen.wait_for("2. blue")
    screen.type("2")
    screen.wait_for("Gave up after 3")
    assert ("pink" in said(model), "blue" in said(model)) == (False, True)


def test_escape_stops_subagents_and_redraws_leave_nothing_behind(model, shell):
    model.script(call("spawn_agent", label="north", task="wait"), hang())
    screen = shell()
    screen.press("C-l")
    screen.wait_until(lambda _: "fuse 0" not in screen.screen())
    screen.type("/mod")
    screen.wait_for("Switch the model")
    screen.press("C-c")
    screen.enter("go")
    screen.wait_for("north  thinking")
    screen.press("Escape")
    screen.wait_for("Interrupted")
    screen.enter("/agents")
    assert screen.wait_for("north  interrupted", "mode: smart").count("mode: smart") == 1


def test_an_agent_that_waits_for_a_place_is_not_shown_as_thinking(fuse, model, shell):
    fuse.configure(agents={"max_concurrent": 1})
    first_done = threading.Event()
    spawns = (call("spawn_agent", label=name, task=name) for name in ("north", "south"))
    model.script(calls(*spawns), lambda request: first_done.wait(60) and say("done"), hang())
    screen = shell()
    screen.enter("go")
    screen.wait_for("  thinking\n", "  queued\n")
    first_done.set()
    assert "queued" not in screen.wait_until(lambda text: "1 of 2" in text and "thinking" in text)


def test_verbose_and_mcp_show_a_real_server(fuse, model, shell):
    fuse.configure(mcp_servers=[stdio("notes")], permissions={"mode": "off"})
    model.script(call("mcp_notes_echo", text="hi"), say("echoed"))
    screen = shell()
    for line in ("/mcp", "/verbose", "go"):
        screen.enter(line)
    screen.wait_for("notes  stdio · connected · ", "allowed by mode_off", "echoed")


def test_escape_interrupts_and_typing_queues(model, shell):
    go = threading.Event()
    model.script(
        raw(delta(content="So far"), hang()),
        lambda request: go.wait(60) and call("list_directory"),
        say("both seen"),
    )
    screen = shell()
    screen.enter("first")
    screen.wait_for("So far")
    screen.press("Escape")
    screen.wait_for("Interrupted", "So far")
    assert model.abandoned.wait(60)

    screen.enter("second")
    model.wait_for_requests(2)
    screen.enter("and this")
    screen.enter("/queue")
    screen.wait_for("queued: and this", "1. and this")
    go.set()
    assert "queued:" not in screen.wait_for("both seen", "> and this")
    assert said(model) == "and this"


def test_the_input_box_edits_completes_and_remembers(fuse, model, shell, tmp_path):
    (fuse.workspace / "src").mkdir()
    (fuse.workspace / "src" / "parser.py").touch()
    skill = fuse.fuse_home / "skills" / "greet"
    skill.mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: greet\ndescription: Says hello\n---\nBe warm.\n")
    editor = tmp_path / "editor"
    editor.write_text('#!/bin/sh\nprintf "and edited" >> "$1"\n')
    editor.chmod(0o755)
    model.respond(lambda request: say(f"reply {len(model.requests)}"))
    screen = shell(env={"EDITOR": str(editor)})

    pasted = "\n".join(f"/line {number} 漢字" for number in range(200))
    screen.type("see")
    screen.press("C-j")
    screen.paste(pasted)
    screen.press("Enter")
    screen.wait_for("reply 1")
    assert said(model) == f"see\n{pasted}"

    screen.type(f"{GATEWAY_KEY} read @pars")
    screen.wait_for("src/parser.py")
    screen.press("Enter")
    screen.wait_for("@src/parser.py")
    screen.press("C-g")
    screen.wait_for("@src/parser.py and edited")
    screen.press("Enter")
    screen.wait_for("reply 2")
    assert GATEWAY_KEY not in (fuse.fuse_home / "history.v1.jsonl").read_text()

    screen.type("/gre")
    screen.wait_for("Says hello")
    screen.press("Tab")
    screen.enter(" Ada")
    screen.wait_for("> /greet Ada", "reply 3")
    assert said(model).endswith("ARGUMENTS: Ada")
    screen.wait_until(idle)
    screen.enter("!echo $((6 * 7))")
    screen.wait_until(lambda text: "│ 42" in text and idle(text))
    screen.enter("!sleep 300 &")
    screen.wait_until(lambda text: "background job" in text and idle(text))
    screen.enter("/jobs")
    screen.wait_for("  sleep 300\n")

    later = shell()
    later.press("C-r")
    later.type("edited")
    later.wait_for("> [redacted] read @src/parser.py and edited\n")


def test_a_narrow_colourless_terminal_shows_hostile_text_as_text(model, shell):
    hostile = "\x1b]0;owned\x07\x1b[31m\u202e"
    model.script(
        calls(say(f"漢字 {hostile} " * 6), call("bash", command=f"touch '{hostile}'")), say("end")
    )
    screen = shell(env={"NO_COLOR": "1"}, columns=110)
    screen.enter("go")
    screen.wait_for("[y] yes")
    screen.resize(60, 24)
    text = screen.wait_until(lambda text: "\n" + "─" * 59 + "\n" in text)
    assert "$ touch '\\x1b]0;owned\\x07\\x1b[31m\\u202e'" in text
    assert (text.count("Allow bash?"), text.count("mode: smart")) == (1, 1)
    assert "owned" not in screen.title()
    assert "\x1b[3" not in screen.text(styles=True).replace("\x1b[39m", "")


def test_a_command_taller_than_the_screen_is_shown_whole(model, shell):
    command = "\n".join(f"touch file{number}" for number in range(60))
    model.script(call("bash", command=command))
    screen = shell(rows=20)
    screen.enter("go")
    text = screen.wait_for("scroll up to read all", "[y] yes")
    assert all(f"touch file{number}\n" in text for number in range(60))
