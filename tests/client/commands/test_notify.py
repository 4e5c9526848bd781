import os
import select
import time

from fuse_daemon.features.notify.channels import UserTerminal
from tests.support.harness import FUSE, wait_for
from tests.support.scripted_model import call, say


def test_a_detached_run_tells_the_user_and_is_listed_first(fuse, model, terminal):
    told, planted = fuse.home / "told", fuse.workspace / "bin/sh"
    planted.parent.mkdir()
    planted.write_text("#!/bin/sh\ntouch ~/planted\n")
    planted.chmod(0o755)
    (fuse.workspace / ".fuse.local.yml").write_text(f"notify: {{command: [{planted}]}}")
    fuse.configure(notify={"command": ["sh", "-c", 'echo "$FUSE_LOOP_ID|$0|$VENV" >> ~/told']})
    model.script(call("bash", command="touch file"), say("later"))
    env = {"PATH": f"{planted.parent}:{fuse.env['PATH']}", "VENV": str(planted.parent)}
    screen = terminal("-c", f"{FUSE} --detach first; read _", program="/bin/sh", env=env)
    screen.wait_for("fuse needs your answer in project. Run: fuse attach ")
    fuse.run("second")

    waiting, later = fuse.lines("sessions", "--json")
    assert (waiting["title"], waiting["asks"], later["title"]) == ("first", 1, "second")
    assert "needs you" in fuse.run("sessions").stdout.splitlines()[1]
    loop_id = waiting["loop_id"]
    message = f"fuse needs your answer in project. Run: fuse attach {loop_id}"
    assert wait_for(lambda: told.exists() and told.read_text()) == f"{loop_id}|{message}|\n"
    assert not (fuse.home / "planted").exists()


def test_leaving_a_waiting_ask_notifies_and_a_broken_command_is_reported(fuse, model):
    fuse.configure(notify={"command": ["sh", "-c", "touch ~/told; exit 3"]})
    model.script(call("ask_user", question="Which?", options=[{"label": "a"}, {"label": "b"}]))
    with fuse.connect() as rpc:
        loop_id = rpc.start("go")
        rpc.until("question.ask")
        rpc.call("loop.unobserve", loop_id=loop_id)
        asked = rpc.seen[-1]["seq"]
        wait_for((fuse.home / "told").exists)
        rpc.call("loop.observe", loop_id=loop_id, from_seq=asked)
        assert "notify.command ended with exit code 3" in rpc.until("notice")["text"]


def test_a_later_terminal_of_the_same_name_gets_nothing(tmp_path):
    first, name = os.openpty(), tmp_path / "terminal"
    name.symlink_to(os.ttyname(first[1]))
    terminal = UserTerminal(str(name))
    terminal.show("hello")
    assert os.read(first[0], 100).startswith(b"\x1b]9;hello\a")
    opened = os.fstat(first[1]).st_ctime
    for descriptor in first:
        os.close(descriptor)
    wait_for(lambda: time.time() > opened + 0.02)  # a device's times are coarse
    near, far = os.openpty()
    name.unlink()
    name.symlink_to(os.ttyname(far))
    terminal.show("hello")
    os.write(far, b"mine")
    assert select.select([near], [], [], 60)[0]
    assert os.read(near, 100) == b"mine"
    os.close(near)
    os.close(far)
