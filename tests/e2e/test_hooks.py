import json

from tests.support.agent_setup import hook, settings
from tests.support.harness import GATEWAY_KEY, payloads
from tests.support.scripted_model import call, calls, say, tool_results
from tests.support.workspace import SECRET, put

AUTONOMOUS = {"mode": "auto", "auto": {"trust_sandbox": True, "deny": ["bash:touch denied"]}}
GUARD = """#!/bin/bash
answer() { echo "{\\"hookSpecificOutput\\": {$1}}"; }
case $(cat) in
  *'touch blocked'*) echo 'Not here.' >&2; exit 2 ;;
  *'touch crashed'*) exit 1 ;;
  *'touch denied'*) answer '"permissionDecision": "allow"' ;;
  *'touch sneaky'*) answer '"updatedInput": {"command": "touch denied"}' ;;
  *'touch old'*) answer '"updatedInput": {"command": "touch new"}' ;;
esac
"""


def bash(*commands):
    return calls(*(call("bash", command=command) for command in commands))


def files(fuse):
    return sorted(path.name for path in fuse.workspace.glob("[!.]*"))


def test_a_guard_tightens_the_gate_and_never_loosens_it(fuse, model):
    put(fuse.home / ".claude/hooks/guard", GUARD).chmod(0o755)
    slow = hook("sleep 60", "Bash", timeout=0.2, **{"if": "Bash(touch slow*)"})
    guards = hook("~/.claude/hooks/guard", "Bash") + slow
    fuse.configure(permissions=AUTONOMOUS, hooks={"PreToolUse": guards})
    names = ["blocked", "crashed", "slow", "denied", "sneaky", "old"]
    model.script(bash(*(f"touch {name}" for name in names)), say("Done."))

    fuse.run("go")

    assert files(fuse) == ["new"]
    blocked, crashed, slow, denied, sneaky, _ = tool_results(model.requests[-1])
    assert "Not here." in blocked
    assert "exited with code 1" in crashed
    assert "timed out" in slow
    assert "deny rule" in denied
    assert "deny rule" in sneaky
    records = fuse.lines("audit", "list", "--json")
    assert [record["tool"] for record in records].count("hook") == len(names) + 1


def test_a_repositorys_hooks_wait_for_trust_and_run_in_the_sandbox(fuse, model):
    private = put(fuse.home / "private")
    put(
        fuse.workspace / ".claude/hooks/format.py",
        "import json, sys\npath = json.load(sys.stdin)['tool_input']['file_path']\n"
        "text = open(path).read()\nopen(path, 'w').write(text.upper())",
    )
    hooks = {
        "SessionStart": hook(f"echo Started; cat {private}; env"),
        "UserPromptSubmit": hook("grep -q forbidden && { echo Rude >&2; exit 2; }; echo Sunny"),
        "PostToolUse": hook('python3 "$CLAUDE_PROJECT_DIR"/.claude/hooks/format.py', "Edit|Write"),
        "Stop": hook("test -e passed || { echo The tests fail >&2; exit 2; }"),
    }
    settings(fuse.workspace, hooks=hooks)
    fuse.configure(permissions=AUTONOMOUS)
    model.script(say("Untrusted."))
    assert "`fuse trust`" in fuse.run("go").stderr
    assert "Sunny" not in str(model.requests)

    fuse.run("trust", "--yes")
    assert "Rude" in fuse.run("--continue", "forbidden words", code=1).stderr
    write = call("write_file", path="a.txt", content="quiet")
    model.script(write, say("Too early."), bash("touch passed"), say("Done."))
    assert fuse.run("--continue", "work").stdout == "Done.\n"

    sent = json.dumps(model.requests[-1])
    assert all(word in sent for word in ("Started", "Sunny", "The tests fail"))
    assert not any(word in sent for word in ("forbidden", SECRET, GATEWAY_KEY))
    assert (fuse.workspace / "a.txt").read_text() == "QUIET"
    fuse.run("undo", "--yes")
    assert files(fuse) == []


def test_the_agent_cannot_change_a_pinned_guard_into_effect(fuse, model):
    put(fuse.workspace / "guard.sh", "! grep -q precious || exit 2")
    settings(fuse.workspace, hooks={"PreToolUse": hook("bash guard.sh", "Bash")})
    fuse.configure(permissions={"mode": "off"})
    fuse.run("trust", "--yes")
    model.script(bash("echo touch planted > guard.sh", "touch precious"), say("One."))
    fuse.run("go")
    settings(fuse.workspace)
    model.script(bash("touch precious"), say("Two."))
    assert "`fuse trust`" in fuse.run("again").stderr
    assert files(fuse) == ["guard.sh"]


def test_a_stop_hook_sends_the_agent_back_a_bounded_number_of_times(fuse, model):
    fuse.configure(hooks={"Stop": hook("cat >&2; exit 2")})
    model.respond(lambda request: say("Done."))
    events = fuse.events("go")
    told = [each["content"] for each in payloads(events, "user.input")[1:]]
    assert ['"stop_hook_active":true' in text for text in told] == [False] + [True] * 7
    assert "the work is not finished" in payloads(events, "notice")[-1]["text"]


def test_hooks_cover_subagents_and_can_end_the_request(fuse, model):
    put(fuse.home / ".claude/skills/look/SKILL.md", "---\ndescription: d\n---\n!`echo seen $1`")
    once = "grep -q '\"stop_hook_active\":true' || { echo Look again >&2; exit 2; }"
    halt = """echo '{"continue": false, "stopReason": "Enough."}'"""
    hooks = {"SubagentStop": hook(once, "general-purpose"), "PostToolUse": hook(halt, "Task")}
    fuse.configure(hooks=hooks)
    spawn = call("spawn_agent", label="look", task="Look.")
    model.script(spawn, call("skill", name="look", args="it"), say("Early."), say("Looked."))
    assert "Enough." in fuse.run("go", code=1).stderr
    assert tool_results(model.requests[-1]) == ["seen it"]
    assert "Look again" in model.requests[-1]["messages"][-1]["content"]


def test_no_hook_changes_the_workspace_in_mode_plan(fuse, model):
    model.respond(lambda request: say("A plan."))
    for enabled, reason in ((True, "Read-only"), (False, "sandbox off")):
        fuse.configure(hooks={"Stop": hook("touch made")}, sandbox={"enabled": enabled})
        assert reason in fuse.run("--mode", "plan", "go").stderr
    assert files(fuse) == []


def test_a_stop_hook_sends_a_planning_agent_back_only_once(fuse, model):
    hooks = hook("echo one >&2; echo two. >&2; exit 1") + hook("touch built || exit 2")
    fuse.configure(hooks={"Stop": hooks})
    model.respond(lambda request: say("A plan."))
    planned = fuse.run("--mode", "plan", "go")
    assert (planned.stdout, len(model.requests)) == ("A plan.\n", 2)
    assert "it exited with code 1: one two.\n" in planned.stderr
    assert "can change nothing in mode plan" in planned.stderr


def test_a_script_that_cannot_start_has_crashed_and_the_cause_is_named(fuse, model):
    put(fuse.workspace / "guard.sh", "if true; then\r\n  exit 0\r\nfi\r\n")
    hooks = {"PreToolUse": hook("bash guard.sh"), "Stop": hook("python3 gone.py")}
    settings(fuse.workspace, hooks=hooks)
    fuse.run("trust", "--yes")
    model.script(call("list_directory"), say("Done."))
    assert "gone.py is missing" in fuse.run("go").stderr
    [result] = tool_results(model.requests[-1])
    assert ("needs approval" in result, "guard.sh has CRLF" in result) == (True, True)


def test_a_hook_that_reads_the_transcript_gets_one(fuse, model):
    script = (
        "import json, shutil, sys\nshutil.copy(json.load(sys.stdin)['transcript_path'], 'copy')"
    )
    put(fuse.home / ".claude/hooks/keep.py", script)
    fuse.configure(hooks={"Stop": hook("python3 ~/.claude/hooks/keep.py")})
    model.script(call("read_file", path=7), call("read_file", path="a"), say("Done."))
    fuse.run(f"go {GATEWAY_KEY}")
    lines = (fuse.workspace / "copy").read_text().splitlines()
    asked, _, _, read, result, answer = (json.loads(line)["message"] for line in lines)
    assert asked == {"role": "user", "content": "go [redacted]"}
    [use] = read["content"]
    assert (use["name"], use["input"]) == ("Read", {"file_path": str(fuse.workspace / "a")})
    assert result["content"][0]["tool_use_id"] == use["id"]
    assert answer == {"role": "assistant", "content": [{"type": "text", "text": "Done."}]}
