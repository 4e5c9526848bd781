"""Git and undo through the installed command."""

import pty
import subprocess

from tests.support.git_servers import PASSWORD, http_server
from tests.support.harness import PATIENCE, is_gone, payloads, wait_for
from tests.support.scripted_model import call, say


def git(fuse, *arguments):
    command = ["git", *arguments]
    return subprocess.check_output(command, cwd=fuse.workspace, env=fuse.env, text=True).strip()


def test_undo_shows_its_plan_asks_and_can_be_undone(fuse, model):
    assert "No task" in fuse.run("undo", code=1).stderr
    for name in ("edited", "removed"):
        (fuse.workspace / name).write_bytes(b"before\r\n")
    model.script(
        call("write_file", path="edited", content="after"),
        call("bash", command="rm removed; touch mine $'made\\e[2J'"),
        say("done"),
    )
    fuse.run("--mode", "off", "change things")
    fuse.run("daemon", "stop")
    (fuse.workspace / "mine").write_text("the user's")
    refused = fuse.run("undo", code=1)
    assert refused.stdout.splitlines() == [
        "revert  edited",
        "delete  made\\x1b[2J",
        "restore removed",
        "leave   mine (edited since)",
    ]
    assert "--yes" in refused.stderr
    keyboard, terminal = (open(fd, "wb", buffering=0) for fd in pty.openpty())  # noqa: SIM115
    with keyboard, terminal:
        keyboard.write(b"y\n")
        fuse.run("undo", stdin=terminal)
    assert {path.name: path.read_bytes() for path in fuse.workspace.iterdir()} == {
        "edited": b"before\r\n",
        "removed": b"before\r\n",
        "mine": b"the user's",
    }
    fuse.run("undo", "--yes")
    assert (fuse.workspace / "edited").read_text() == "after"


def test_the_model_hears_of_an_undo_unless_that_was_undone(fuse, model):
    model.script(call("bash", command="touch made"), say("done"), say("yes"), say("yes"))
    fuse.run("--mode", "off", "go")
    for undos, heard in ((2, ["go", "again"]), (1, ["go", "again", "made", "again"])):
        for _ in range(undos):
            fuse.run("undo", "--yes")
        fuse.run("--continue", "again")
        said = [m["content"] for m in model.requests[-1]["messages"] if m["role"] == "user"]
        assert [line.split()[-1] for text in said for line in text.splitlines() if line] == heard


def test_a_live_loop_answers_diff_and_undo_and_a_question_costs_nothing(fuse, model):
    model.script(say("hello"), call("bash", command="echo new >a"), say("done"))
    with fuse.connect() as rpc:
        loop_id = rpc.start("a question", mode="off")
        rpc.until("loop.parked")
        assert not (fuse.fuse_home / "checkpoints").exists()
        rpc.call("loop.send", loop_id=loop_id, input="a change")
        rpc.until("loop.parked")
        assert "+new" in rpc.call("loop.diff", loop_id=loop_id)["diff"]
        done = rpc.call("loop.undo", loop_id=loop_id, apply=True)
    assert done["changes"] == [{"path": "a", "action": "delete"}]
    assert list(fuse.workspace.iterdir()) == []


def test_a_huge_workspace_gets_one_notice_and_the_work_goes_on(fuse, model):
    for number in range(40):
        with (fuse.workspace / str(number)).open("wb") as file:
            file.truncate(30 << 20)
    model.script(call("bash", command="touch a"), call("bash", command="touch b"), say("done"))
    notices = [notice["text"] for notice in payloads(fuse.events("--mode", "off", "go"), "notice")]
    assert sum("no undo" in text for text in notices) == 1
    assert (fuse.workspace / "b").exists()


def test_the_agent_makes_a_repository_and_commits_but_plants_nothing(fuse, model):
    (fuse.home / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n")
    monitor = "config core.fsmonitor 'touch ran'"
    commands = (
        f"git init -q && touch a && git add a && git commit -qm one && git {monitor}",
        f"git {monitor}; git init -q s; git -C s commit -qm s --allow-empty; git -C s {monitor}",
        "git -c core.fsmonitor=false add s; git -c core.fsmonitor=false commit -qm two",
    )
    model.script(*(call("bash", command=command) for command in commands), say("done"))
    fuse.run("--mode", "off", "go")
    assert git(fuse, "log", "--format=%an %s").splitlines() == ["Ada two", "Ada one"]
    assert git(fuse, "status", "--porcelain") == ""
    assert list(fuse.workspace.rglob("ran")) == []


def test_each_push_gets_one_prompt_that_names_its_remote_and_refs(fuse, model, tmp_path):
    (fuse.workspace / "release").write_text("git push origin main:$1\n")
    fuse.git_init()
    fuse.configure(permissions={"mode": "auto", "auto": {"trust_sandbox": True}})
    with http_server(tmp_path) as server, fuse.connect() as rpc:
        git(fuse, "init", "-q", "--bare", "../r.git")
        git(fuse, "remote", "add", "origin", f"{server.url}/r.git")
        git(fuse, "remote", "add", "disk", "../r.git")
        git(fuse, "config", "--global", "credential.helper", "store")
        login = server.url.replace("://", f"://ada:{PASSWORD}@")
        (fuse.home / ".git-credentials").write_text(f"{login}\n")
        origin = f"to origin ({server.url}/r.git)"
        steps = (
            ("git commit -qm two --allow-empty && git push -u origin HEAD && git pull", "once"),
            ("sh release yes", "once"),
            ("sh release no", "no"),
            ("git status && git push disk main:local", "once"),
        )
        shown = (f"main {origin}", f"main:yes {origin}", f"main:no {origin}", f"({tmp_path}/r.git)")
        model.script(*(call("bash", command=command) for command, _ in steps), say("done"))
        loop_id = rpc.start("push it", answers="wait")
        for (_, answer), text in zip(steps, shown, strict=True):
            ask = rpc.until("permission.decision", waiting=True)
            assert text in ask["reason"]
            rpc.call("loop.answer", loop_id=loop_id, ask_id=ask["ask_id"], answer=answer)
        rpc.until("loop.parked")
    results = payloads(rpc.seen, "tool.result")
    assert [result["is_error"] for result in results] == [False, False, True, False], results
    pushed = git(fuse, "-C", "../r.git", "branch", "--format=%(refname:short)")
    assert pushed.split() == ["local", "main", "yes"]
    assert PASSWORD not in str(rpc.seen)


def test_a_jobs_push_gets_one_prompt_too(fuse, model):
    fuse.git_init()
    git(fuse, "init", "-q", "--bare", "../r.git")
    git(fuse, "remote", "add", "disk", "../r.git")
    fuse.configure(permissions={"mode": "auto", "auto": {"trust_sandbox": True}})
    model.script(
        call("bash", command="sleep 1; git push disk main:later", background=True),
        call("job", id=1, wait_seconds=60),
        call("bash", command="bash", background=True),
        call("job", id=2, input="git push disk main:typed; exit\n", wait_seconds=60),
        say("done"),
    )
    with fuse.connect() as rpc:
        loop_id = rpc.start("push it", answers="wait")
        for ref in ("later", "typed"):
            ask = rpc.until("permission.decision", waiting=True)
            assert f"main:{ref} to disk" in ask["reason"]
            rpc.call("loop.answer", loop_id=loop_id, ask_id=ask["ask_id"], answer="once")
        rpc.until("loop.parked")
    assert git(fuse, "-C", "../r.git", "branch").split() == ["later", "typed"]


def test_a_deny_rule_stops_the_push_of_a_script(fuse, model):
    (fuse.workspace / "release").write_text("git push disk main\n")
    fuse.git_init()
    git(fuse, "init", "-q", "--bare", "../r.git")
    git(fuse, "remote", "add", "disk", "../r.git")
    fuse.configure(permissions={"mode": "auto", "auto": {"deny": ["bash:git push*"]}})
    model.script(call("bash", command="sh release"), say("done"))
    [result] = payloads(fuse.events("--approve-all", "release"), "tool.result")
    assert "Permission denied: `git push disk main`" in result["result"]
    assert git(fuse, "-C", "../r.git", "branch") == ""


def test_a_yes_to_a_push_confirms_a_url_only_if_the_person_saw_it(fuse, model, tmp_path):
    fuse.git_init()
    with http_server(tmp_path) as server, fuse.connect() as rpc:
        # The new repository restarts the sandbox, so none is running when the push is judged.
        change = f"git remote add origin {server.url}/r.git; git init -q other"
        model.script(call("bash", command=change), call("bash", command="git push"), say("done"))
        loop_id = rpc.start("push it", mode="prompt-all", answers="wait")
        for answer in ("once", "no"):
            ask = rpc.until("permission.decision", waiting=True)
            rpc.call("loop.answer", loop_id=loop_id, ask_id=ask["ask_id"], answer=answer)
        rpc.until("loop.parked")
    assert server.url in ask["reason"]


def test_a_killed_daemon_loses_no_ref_and_its_request_can_be_undone(fuse, model):
    fuse.git_init()
    git(fuse, "branch", "kept")
    work = "git switch -qc new; git commit -qm two --allow-empty; git gc -q; touch ready; sleep 99"
    model.script(call("bash", command=work), call("bash", command="true"), say("done"))
    with fuse.connect() as rpc:
        rpc.start("go", mode="off")
        wait_for((fuse.workspace / "ready").exists)
        (daemon := fuse.daemon()).kill()
    wait_for(lambda: is_gone(daemon))
    assert git(fuse, "branch", "--format=%(refname:short)").split() == ["kept", "main", "new"]
    assert "never ended" in fuse.run("undo", "--yes").stdout
    assert not (fuse.workspace / "ready").exists()
    fuse.run("--mode", "off", "look")
    assert git(fuse, "log", "--format=%s", "new").split() == ["two", "start"]


def test_the_user_hears_what_fuse_does_to_the_repository(fuse, model):
    fuse.git_init()
    hook = fuse.workspace / ".git/hooks/post-commit"
    hook.write_text("#!/bin/sh\ntouch ready; until [ -e go ]; do sleep 0.05; done\n")
    hook.chmod(0o755)
    model.script(call("bash", command="git commit -qm task --allow-empty"), say("done"))
    task = fuse.spawn("--mode", "off", "commit")
    wait_for((fuse.workspace / "ready").exists)
    git(fuse, "-c", "core.hooksPath=/dev/null", "commit", "-qm", "user", "--allow-empty")
    git(fuse, "clone", "-q", ".", "clone")
    (fuse.workspace / "go").touch()
    shown = task.communicate(timeout=PATIENCE)[1]
    branch = git(fuse, "branch", "--list", "fuse-conflict-*", "--format=%(refname:short)")
    [aside] = fuse.workspace.glob("clone/.git/fuse-untrusted-*")
    assert shown.count(f"is on the branch {branch}.") == shown.count(str(aside)) == 1
    assert branch in model.requests[-1]["messages"][-1]["content"]


def test_a_commit_that_waits_for_the_users_git_is_named_before_the_task_ends(fuse, model):
    fuse.git_init()
    (fuse.workspace / ".git/index.lock").touch()
    model.script(call("bash", command="touch a; git add a; git commit -qm task"), say("done"))
    shown = fuse.run("--mode", "off", "commit").stderr
    assert "index.lock exists" in shown
    assert "last commit is on the branch fuse-conflict-" in shown
    assert git(fuse, "log", "--format=%s") == "start"


def test_sandbox_run_transfers_what_the_user_typed_and_no_more(fuse):
    (fuse.workspace / "release").write_text("git push disk main:script\n")
    fuse.git_init()
    git(fuse, "init", "-q", "--bare", "../r.git")
    git(fuse, "remote", "add", "disk", "../r.git")
    fuse.run("sandbox", "run", "--", "git", "push", "disk", "main")
    assert (
        "no person approved" in fuse.run("sandbox", "run", "--", "sh", "release", code=128).stderr
    )
    assert git(fuse, "-C", "../r.git", "branch", "--format=%(refname:short)") == "main"
