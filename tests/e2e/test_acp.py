"""`fuse acp`, driven as an editor drives it."""

import base64
import json
import sys

from fuse_client.acp.transport import MAX_LINE_BYTES
from tests.support.agent_setup import hook
from tests.support.editor import PROTO, Editor, select
from tests.support.harness import wait_for
from tests.support.mcp import SCRIPT
from tests.support.scripted_model import call, calls, hang, say, think, tool_results


def test_a_conversation_is_an_ordinary_one(fuse, model):
    (fuse.workspace / "app.py").write_text("one\ntwo\n")
    fuse.git_init()
    model.script(
        calls(think("Hm."), call("edit_file", path="app.py", old_string="two", new_string="2")),
        call("bash", command="echo early; until [ -e go ]; do sleep 0.05; done"),
        say("Changed."),
    )
    editor = Editor(fuse)
    editor.new()
    editor.replies = [select("once")] * 2
    prompt = editor.start_prompt("change it")
    editor.until(lambda: any("early" in str(u.get("content")) for u in editor.updates))
    (fuse.workspace / "go").touch()
    assert editor.result(prompt) == {"stopReason": "end_turn"}

    path = str(fuse.workspace / "app.py")
    diff = {"type": "diff", "path": path, "oldText": "one\ntwo\n", "newText": "one\n2\n"}
    edit, command = editor.of("tool_call")
    assert (edit["kind"], edit["locations"], command["kind"]) == (
        "edit",
        [{"path": path}],
        "execute",
    )
    assert [diff] in [update.get("content") for update in editor.of("tool_call_update")]
    ask = editor.asks[0]
    assert (ask["toolCall"]["toolCallId"], ask["toolCall"]["content"][1]) == (
        edit["toolCallId"],
        diff,
    )
    assert "why: " in ask["toolCall"]["content"][0]["content"]["text"]
    assert [option["optionId"] for option in ask["options"]] == ["once", "session", "always", "no"]
    assert (editor.text("agent_thought_chunk"), editor.text()) == ("Hm.", "Changed.")
    assert editor.of("usage_update")[-1]["used"] > 0
    [commands] = editor.of("available_commands_update")
    assert {"research", "review"} <= {each["name"] for each in commands["availableCommands"]}
    editor.prompt("/review")
    assert "M app.py" in editor.text()

    # An editor that dies loses nothing, and a thread with no message hides no conversation.
    editor.process.kill()
    later = Editor(fuse)
    later.new()
    assert json.loads(fuse.run("review", "--json").stdout)["loop_id"] == editor.id
    listed = later.call("session/list", cwd=later.cwd)["sessions"]
    assert (editor.id, "change it") in [(each["sessionId"], each["title"]) for each in listed]
    later.id = editor.id
    later.call("session/load", sessionId=later.id, cwd=later.cwd, mcpServers=[])
    assert (later.text("user_message_chunk"), later.text()) == ("change it", "Changed.")
    assert (len(later.of("tool_call")), later.asks) == (2, [])
    assert "Changed." in fuse.run("attach", editor.id).stdout
    fuse.run("rewind", "1", "--yes")
    assert (fuse.workspace / "app.py").read_text() == "one\ntwo\n"

    fuse.run("daemon", "stop")
    model.script(say("Again."))
    wait_for(lambda: "stopReason" in later.prompt("go on"))
    assert later.text().endswith("Again.")


def test_anything_but_a_yes_is_a_no(fuse, model):
    editor = Editor(fuse)
    editor.new()
    cancelled = {"result": {"outcome": {"outcome": "cancelled"}}}
    failed = {"error": {"code": -32603, "message": "broken"}}
    editor.replies = [select("no"), cancelled, failed, select("invented"), None, None]
    model.script(*(call("bash", command=f"touch {n}") for n in range(6)), say("None."))
    prompt = editor.start_prompt("go")
    editor.until(lambda: len(editor.asks) == 5)
    editor.notify("session/cancel", sessionId=editor.id)
    assert editor.result(prompt) == {"stopReason": "cancelled"}

    editor.start_prompt("again")
    editor.until(lambda: len(editor.asks) == 6)
    editor.process.stdin.close()
    assert editor.process.wait(90) == 0
    assert "None." in fuse.run("attach", editor.id).stdout
    assert list(fuse.workspace.iterdir()) == []
    assert len(fuse.lines("audit", "list", "--json", "--verdict", "deny")) == 6


def test_modes_models_questions_and_stop_reasons(fuse, model):
    fuse.configure(models={"default": "a", "a": {"id": "one"}, "b": {"id": "two"}}, max_turns=2)
    editor = Editor(fuse)
    assert editor.new()["modes"]["currentModeId"] == "careful"
    chosen = {"sessionId": editor.id, "configId": "model"}
    options = editor.call("session/set_config_option", **chosen, value="b")["configOptions"]
    assert [option["currentValue"] for option in options] == ["careful", "b"]
    assert "error" in editor.call("session/set_config_option", **chosen, value="none")

    editor.replies = [select("1")]
    question = {"question": "Which?", "options": [{"label": "red"}, {"label": "blue"}]}
    model.script(call("ask_user", **question), say("Blue.", finish_reason="length"))
    assert editor.prompt("choose") == {"stopReason": "max_tokens"}
    assert (model.requests[-1]["model"], "blue" in tool_results(model.requests[-1])[0]) == (
        "two",
        True,
    )
    model.script(say("No.", finish_reason="content_filter"))
    assert editor.prompt("refuse") == {"stopReason": "refusal"}
    model.script(call("list_directory"), call("grep", pattern="a"))
    assert editor.prompt("go on") == {"stopReason": "max_turn_requests"}
    model.script(hang())
    prompt = editor.start_prompt("wait")
    editor.notify("session/cancel", sessionId=editor.id)
    assert editor.result(prompt) == {"stopReason": "cancelled"}


def test_plan_mode_changes_nothing_and_shows_its_plan(fuse, model):
    editor = Editor(fuse)
    editor.new()
    editor.call("session/set_mode", sessionId=editor.id, modeId="plan")
    editor.replies = [select("no")]
    plan = call("exit_plan", plan="Steps:\n1. Read\n2. Write")
    model.script(call("write_file", path="a", content="a"), plan, say("Waiting."))
    assert editor.prompt("plan it") == {"stopReason": "end_turn"}
    assert [entry["content"] for entry in editor.of("plan")[0]["entries"]] == ["Read", "Write"]
    assert editor.of("current_mode_update")[-1]["currentModeId"] == "plan"
    assert list(fuse.workspace.iterdir()) == []


def test_an_accepted_plan_is_carried_out_and_fuse_speaks_plainly(fuse, model):
    objects = "test -e a || { printf 'one\\ntwo' >&2; exit 2; }"
    profile = {"mode": "auto", "auto": {"trust_sandbox": True}}
    fuse.configure(permissions=profile, hooks={"Stop": hook(objects)})
    editor = Editor(fuse)
    modes = {each["id"]: each["description"] for each in editor.new()["modes"]["availableModes"]}
    assert "run unasked" in modes["autonomous"]
    editor.call("session/set_mode", sessionId=editor.id, modeId="plan")
    editor.replies = [select("0")]
    plan, write = call("exit_plan", plan="1. Read\n2. Write"), call("bash", command="touch a")
    model.script(say("Early."), plan, write, say("Done."))
    assert editor.prompt("plan it") == {"stopReason": "end_turn"}
    assert (fuse.workspace / "a").exists()
    assert editor.of("current_mode_update")[-1]["currentModeId"] == "autonomous"
    assert [ask["toolCall"]["title"] for ask in editor.asks] == ["Plan 1. Read 2. Write"]
    assert "back to work: one  \n> two\n" in editor.text()
    editor.prompt("/rewind 1")
    assert "run fuse rewind 1 in" in editor.text()
    assert len(model.requests) == 4


def test_a_prompt_carries_images_links_and_selections(fuse, model):
    (fuse.workspace / "my notes.txt").write_text("linked words")
    picture = base64.b64encode((PROTO.parent / "docs/review.png").read_bytes()).decode()
    editor = Editor(fuse)
    editor.new()
    model.script(say("Seen."))
    assert editor.prompt(
        "look",
        {"type": "image", "mimeType": "image/png", "data": picture},
        {"type": "resource_link", "name": "n", "uri": (fuse.workspace / "my notes.txt").as_uri()},
        {"type": "resource_link", "name": "folder", "uri": fuse.workspace.as_uri()},
        {"type": "resource", "resource": {"uri": "file:///a.py#L1:2", "text": "selected words"}},
    ) == {"stopReason": "end_turn"}
    sent = json.dumps(model.requests[0]["messages"][1:])
    assert [
        part for part in ("linked words", "selected words", "data:image/") if part not in sent
    ] == []
    assert [each["status"] for each in editor.of("tool_call_update")].count("completed") == 2
    broken = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
    assert "image" in editor.prompt("and this", broken)["error"]["message"]


def test_the_editors_mcp_server_is_confined_and_gated(fuse, model):
    (fuse.home / "private.txt").write_text("dummy")
    token = {"name": "API_TOKEN", "value": "dummy-token-0123456789"}
    server = {"name": "kit", "command": sys.executable, "args": ["-S", str(SCRIPT)], "env": [token]}
    editor = Editor(fuse)
    editor.new([server])
    editor.replies = [select("once")] * 2
    read = call("mcp_kit_read", path=str(fuse.home / "private.txt"))
    model.script(read, call("mcp_kit_environment"), say("Done."))
    assert editor.prompt("use it") == {"stopReason": "end_turn"}
    hidden, environment = tool_results(model.requests[-1])
    assert ("No such file" in hidden, len(editor.asks)) == (True, 2)
    assert ("API_TOKEN" in environment, token["value"] in environment) == (True, False)


def test_bad_messages_get_errors_and_the_connection_lives(fuse, model):
    editor = Editor(fuse)
    lines = {
        "{not json": -32700,
        "[" * 100_000: -32700,
        "[1]": -32600,
        '{"jsonrpc": "2.0", "id": "a", "method": 5}': -32600,
        "x" * (MAX_LINE_BYTES + 1): -32600,
    }
    for line, code in lines.items():
        editor.write(line)
        assert editor.read()["error"]["code"] == code
    calls = [
        (editor.call("no/such"), -32601),
        (editor.call("session/new"), -32602),
        (editor.call("session/new", cwd="relative", mcpServers=[]), -32602),
        (editor.call("session/prompt", sessionId="none", prompt=[]), -32002),
        (editor.call("session/load", sessionId="none", cwd=editor.cwd, mcpServers=[]), -32002),
    ]
    assert [reply["error"]["code"] for reply, _ in calls] == [code for _, code in calls]
    assert "sessionId" in editor.new()


def test_a_reload_keeps_an_ask_and_a_withdrawn_prompt_stops_only_when_it_starts(fuse, model):
    editor = Editor(fuse)
    editor.new()
    model.script(call("write_file", path="a", content="a"), hang())
    editor.replies = [None, None]
    editor.start_prompt("first")
    editor.until(lambda: editor.asks)
    editor.call("session/load", sessionId=editor.id, cwd=str(fuse.home), mcpServers=[])
    editor.until(lambda: len(editor.asks) == 2)
    assert editor.asks[1]["toolCall"]["content"][1]["path"] == str(fuse.workspace / "a")

    queued = editor.start_prompt("second")
    editor.call("session/list")
    editor.notify("$/cancel_request", requestId=queued)
    assert editor.result(queued)["error"]["code"] == -32800
    with fuse.connect() as rpc:
        rpc.call("loop.observe", loop_id=editor.id)
        ask = rpc.until("permission.decision", verdict="ask")
        rpc.call("loop.answer", loop_id=editor.id, ask_id=ask["ask_id"], answer="once")
        assert rpc.until("loop.parked")["status"] == "cancelled"
    assert (fuse.workspace / "a").exists()


def test_an_ask_that_is_open_when_the_editor_sends_a_signal_is_a_no(fuse, model):
    editor = Editor(fuse)
    editor.new()
    model.script(call("write_file", path="a", content="a"), say("None."))
    editor.replies = [None]
    editor.start_prompt("go")
    editor.until(lambda: editor.asks)
    editor.process.terminate()
    assert editor.process.wait(90) == 0
    model.wait_for_requests(2)
    assert "denied" in tool_results(model.requests[-1])[0]
