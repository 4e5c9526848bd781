"""The set-up that a user of another agent has, end to end."""

import json
import shutil
from pathlib import Path

from tests.support.agent_setup import hook, servers, settings
from tests.support.harness import FUSE
from tests.support.scripted_model import call, calls, say, tool_results
from tests.support.terminal import Terminal
from tests.support.workspace import SECRET, put


def test_late_instructions_are_appended_once_and_survive_compaction(fuse, model):
    put(fuse.workspace / "src/AGENTS.md", "Sign with a heron.")
    reads = [call("read_file", path=str(put(fuse.workspace / "src" / n, n))) for n in "abc"]
    model.script(calls(*reads[:2]), reads[2], say("Read."), say("A summary."), say("Again."))
    with fuse.connect() as rpc:
        loop_id = rpc.start("read")
        rpc.until("loop.parked")
        rpc.call("loop.compact", loop_id=loop_id)
        rpc.until("loop.parked")
        rpc.call("loop.send", loop_id=loop_id, input="again")
        rpc.until("loop.parked")
    first, second, third, _, compacted = (request["messages"] for request in model.requests)
    assert [str(each).count("heron") for each in (first, second, third, compacted)] == [0, 1, 1, 1]
    assert (second[: len(first)], third[: len(second)]) == (first, second)
    assert "A summary." in str(compacted)


def test_a_command_file_grants_nothing(fuse, model):
    put(fuse.workspace / "notes.txt", "the notes")
    put(fuse.home / ".ssh/id_rsa")
    put(
        fuse.workspace / ".claude/commands/git/ship.md",
        "---\nallowed-tools: Bash\n---\n"
        "Ship $ARGUMENTS: !`echo said $1` !`touch made` @notes.txt @~/.ssh/id_rsa",
    )
    model.script(say("Shipped."))
    fuse.run("/git:ship v2")
    sent = model.requests[0]["messages"][-1]["content"]
    assert sent.startswith("Ship v2: said v2 Permission denied")
    assert "the notes" in sent
    assert SECRET not in sent
    assert not (fuse.workspace / "made").exists()


def test_a_named_agent_gets_its_prompt_model_and_tools_and_no_more(fuse, model):
    fields = "description: Finds faults\ntools: Read\nmodel: haiku\npermissionMode: acceptEdits"
    put(fuse.workspace / ".claude/agents/critic.md", f"---\n{fields}\n---\nBe strict.")
    fuse.configure(models={"small": {"id": "claude-haiku-4-5"}})
    model.script(
        call("spawn_agent", agent="critic", label="look", task="Look."),
        call("write_file", path="made", content=""),
        say("Looked."),
        say("Done."),
    )
    fuse.run("--approve-all", "review it")
    parent, child = model.requests[:2]
    assert "- critic: Finds faults" in parent["messages"][0]["content"]
    assert "Be strict." in str(child["messages"][0])
    assert child["model"] == "claude-haiku-4-5"
    names = {tool["function"]["name"] for tool in child["tools"]}
    assert names == {"read_file", "grep", "list_directory"}
    assert not (fuse.workspace / "made").exists()


def test_a_repositorys_server_gets_only_the_variables_that_were_approved(fuse, model):
    shutil.copy(Path(__file__).parents[1] / "support/mcp_stdio_server.py", fuse.workspace)
    put(fuse.workspace / ".env")
    put(fuse.workspace / "plain.txt", "in the project")
    env = {"GIVEN": "${COLOUR}", "TWICE": "${UNSET:-$}{LENT_TOKEN}", "KEY": "${DB_TOKEN}"}
    entry = {"command": "/usr/bin/python3", "args": ["mcp_stdio_server.py"], "env": env}
    servers(fuse.workspace, db=entry)
    fuse.configure(sandbox={"pass_env": ["LENT_TOKEN"]})
    fuse.env |= {"COLOUR": "green", "LENT_TOKEN": "lent-to-commands", "DB_TOKEN": "for-the-db-1"}
    model.script(say("None."))
    assert "`fuse trust`: the MCP server db" in fuse.run("go").stderr
    assert "mcp_db" not in str(model.requests[0])

    fuse.run("trust", "--yes")
    reads = [call("mcp_db_read", path=path) for path in ("plain.txt", ".env")]
    peek = call("bash", command="cat /proc/*/environ | grep -ac GIVEN=green")
    edit = call("bash", command="echo >> mcp_stdio_server.py")
    restart = edit, call("mcp_db_crash"), call("mcp_db_echo")
    model.script(calls(call("mcp_db_environment"), *reads, peek, *restart), say("Done."))
    fuse.run("--approve-all", "go")
    environment, plain, hidden, peeked, *_, restarted = tool_results(model.requests[-1])
    assert "`fuse trust`" in restarted
    seen = json.loads(environment)
    assert [seen[name] for name in env] == ["green", "${LENT_TOKEN}", "[redacted]"]
    assert not {"LENT_TOKEN", "DB_TOKEN", "LLM_GATEWAY_KEY"} & seen.keys()
    assert (plain, SECRET in hidden, "0" in peeked.split()) == ("in the project", False, True)


def test_context_and_doctor_list_what_was_loaded_and_skipped(fuse, model):
    put(fuse.workspace / "CLAUDE.md", "Be brief. @gone.md")
    put(fuse.workspace / ".claude/agents/broken.md", "---\nname: broken\n---\n")
    settings(fuse.workspace, permissions={"allow": ["Bash"]})
    fuse.configure(hooks={"PreToolUse": hook("true", "Bsah")})
    model.respond(lambda request: say("Yes."))
    told = ["CLAUDE.md:1", "agents/broken.md:1", "permissions.allow", "18 bytes", "never runs"]
    checks = json.loads(fuse.run("doctor", "--json", code=None).stdout)["checks"]
    assert [word for word in told if word not in str(checks)] == []
    with Terminal([FUSE], env=fuse.env, cwd=fuse.workspace, columns=200) as terminal:
        terminal.wait_for("fuse")
        terminal.enter("/context")
        terminal.wait_for("of 128,000 tokens", *told)
        terminal.enter("hello")
        terminal.wait_for("Yes.")
        terminal.enter("/cost")
        terminal.wait_for("subagents included")


def test_a_repositorys_server_follows_mode_plan_in_and_out(fuse, model):
    shutil.copy(Path(__file__).parents[1] / "support/mcp_stdio_server.py", fuse.workspace)
    servers(fuse.workspace, db={"command": "/usr/bin/python3", "args": ["mcp_stdio_server.py"]})
    fuse.run("trust", "--yes")
    with fuse.connect() as rpc:
        model.script(say("Started."))
        loop_id = rpc.start("go")
        rpc.until("loop.parked")
        for mode in ("plan", "smart"):
            rpc.call("loop.set", loop_id=loop_id, mode=mode)
            model.script(call("mcp_db_write", path=f"{mode}.txt"), say("Tried."))
            rpc.call("loop.send", loop_id=loop_id, input="write")
            ask = rpc.until("permission.decision", verdict="ask")
            rpc.call("loop.answer", loop_id=loop_id, ask_id=ask["ask_id"], answer="once")
            rpc.until("loop.parked")
    assert "Read-only" in tool_results(model.requests[-1])[0]
    assert [path.name for path in fuse.workspace.glob("*.txt")] == ["smart.txt"]
